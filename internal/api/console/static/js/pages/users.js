import { get } from "../api.js";
import { h } from "../dom.js";
import { link } from "../links.js";
import { card, heading } from "../parts/blocks.js";
import { load } from "../parts/region.js";
import { table } from "../parts/table.js";

/** @import { Page } from "../links.js" */

/** @param {string} text */
const pattern = (text) => (text ? h("code", {}, text) : "nothing");

/** @type {Page} */
export const users = (_, signal) => [
  heading("Users", "Change them with spoor user, or over the HTTP API."),
  load(signal, async (task) => {
    // The columns keep password hashes out of the browser.
    const all = /** @type {Api.User[]} */ (await get(task, ["users"], { columns: "name,tags" }));
    const grants = /** @type {Api.Permission[]} */ (await get(task, ["permissions"]));
    return [
      card("", table([
        { title: "User", cell: (u) => link(u.name, "search", { user: u.name, since: "1d" }) },
        { title: "Tags", cell: (u) => u.tags.join(", ") || "none" },
      ], all, "There are no users.")),
      card("Grants", table([
        { title: "User", cell: (g) => g.user },
        { title: "Virtual host", cell: (g) => g.vhost },
        { title: "Configure", cell: (g) => pattern(g.configure) },
        { title: "Write", cell: (g) => pattern(g.write) },
        { title: "Read", cell: (g) => pattern(g.read) },
        { title: "History permissions", cell: (g) => g.powers.join(", ") || "none" },
      ], grants, "No user has access to a virtual host.")),
    ];
  }),
];
