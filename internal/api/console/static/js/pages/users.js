import { get, send } from "../api.js";
import { h } from "../dom.js";
import { link } from "../links.js";
import { aside, card, heading, notice } from "../parts/blocks.js";
import { changeButton, deletion, requireNew } from "../parts/change.js";
import { fields, input, select } from "../parts/form.js";
import { listFilter } from "../parts/listing.js";
import { load } from "../parts/region.js";
import { table } from "../parts/table.js";
import { isAdministrator, logIn, me } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params } from "../links.js" */
/** @import { Step } from "../parts/confirm.js" */

const tags = ["management", "policymaker", "monitoring", "administrator", "impersonator"];
const powers = ["history", "payloads", "replay", "edit", "discard", "erase"];

/** Names that are set but not known get a box too, so that saving keeps them. @param {string} title @param {string[]} known @param {string[]} set */
function checkboxes(title, known, set) {
  return h("fieldset", { class: "row" }, h("legend", {}, title), [...new Set([...known, ...set])].map((name) =>
    h("label", {}, h("input", { type: "checkbox", name: `has:${name}`, checked: set.includes(name) }), name)));
}

/** @param {Params} values */
const checked = (values) => Object.keys(values).filter((key) => key.startsWith("has:")).map((key) => key.slice(4));

/** @param {Api.User} [user] The one to change, if it is not a new one. @returns {Step} */
const editUser = (user) => ({
  content: [
    fields(
      !user && input("Name", "name", {}, { required: true }),
      input(user ? "New password, if it changes" : "Password", "password", {}, { type: "password", autocomplete: "new-password", required: !user })),
    checkboxes("Tags", tags, user?.tags ?? []),
    aside("The console and the HTTP API need one of the first four tags. An AMQP application needs none."),
  ],
  verb: user ? "Save" : "Add",
  async act(task, values) {
    const { name = user?.name ?? "", password } = values;
    if (!user) await requireNew(task, ["users", name], `The user ${name}`);
    if (name === me.name && !checked(values).includes("administrator")) throw new Error("You would lock yourself out of this page. Have another administrator remove your tag.");
    await send(task, "PUT", ["users", name], JSON.stringify({ password: password || undefined, tags: checked(values) }));
    if (name === me.name && password) logIn(name, password);
  },
});

/** @param {Task} task @param {string} user @param {Api.Permission} [grant] @returns {Promise<Step>} */
async function editGrant(task, user, grant) {
  const all = /** @type {Api.VHost[]} */ (await get(task, ["vhosts"], { columns: "name" }));
  const given = { configure: grant?.configure ?? ".*", write: grant?.write ?? ".*", read: grant?.read ?? ".*" };
  return {
    content: [
      !grant && fields(select("Virtual host", "vhost", {}, all.map(({ name }) => [name, name]))),
      fields(input("Configure", "configure", given), input("Write", "write", given), input("Read", "read", given)),
      aside("Each is a pattern for the names of queues and exchanges. An empty one matches nothing."),
      checkboxes("History permissions", powers, grant?.powers ?? []),
      aside("Each of these covers the whole virtual host, whatever the patterns."),
    ],
    verb: "Save",
    async act(task, values) {
      const { vhost = grant?.vhost ?? "", configure, write, read } = values;
      if (!grant) await requireNew(task, ["permissions", vhost, user], `A grant for ${user} in ${vhost}`);
      await send(task, "PUT", ["permissions", vhost, user], JSON.stringify({ configure, write, read, powers: checked(values) }));
    },
  };
}

/** @param {AbortSignal} page @param {Api.User} user */
const userButtons = (page, user) => h("div", { class: "row" },
  changeButton(page, "Edit", `Edit the user ${user.name}`, () => editUser(user)),
  changeButton(page, "Grant", `Give ${user.name} access to a virtual host`, (task) => editGrant(task, user.name)),
  user.name !== me.name && changeButton(page, "Delete", `Delete the user ${user.name}`, deletion(["users", user.name], { verb: "Delete" })));

/** @param {AbortSignal} page @param {Api.Permission} grant */
const grantButtons = (page, grant) => h("div", { class: "row" },
  changeButton(page, "Edit", `Edit the access of ${grant.user} to ${grant.vhost}`, (task) => editGrant(task, grant.user, grant)),
  changeButton(page, "Revoke", `Revoke the access of ${grant.user} to ${grant.vhost}`, deletion(["permissions", grant.vhost, grant.user], { verb: "Revoke" })));

/** @param {string} text */
const pattern = (text) => (text ? h("code", {}, text) : "nothing");

/** @type {Page} */
export function users({ filter, vhost }, signal) {
  if (!isAdministrator()) return [heading("Users"), notice("warn", "You do not have permission for this", "Users are managed by those with the administrator tag.")];
  return [
    heading("Users", "", changeButton(signal, "Add a user", "Add a user", () => editUser())),
    listFilter(),
    load(signal, async (task) => {
      // The columns keep password hashes out of the browser.
      const all = /** @type {Api.User[]} */ (await get(task, ["users"], { columns: "name,tags", filter }));
      const grants = /** @type {Api.Permission[]} */ (await get(task, ["permissions"], { filter, vhost }));
      return [
        card("", table([
          { title: "User", cell: (u) => link(u.name, "search", { user: u.name, since: "1d" }) },
          { title: "Tags", cell: (u) => u.tags.join(", ") || "none" },
          { title: "Change", cell: (u) => userButtons(signal, u) },
        ], all, "No user matches.")),
        card("Grants", table([
          { title: "User", cell: (g) => g.user },
          { title: "Virtual host", cell: (g) => g.vhost },
          { title: "Configure", cell: (g) => pattern(g.configure) },
          { title: "Write", cell: (g) => pattern(g.write) },
          { title: "Read", cell: (g) => pattern(g.read) },
          { title: "History permissions", cell: (g) => g.powers.join(", ") || "none" },
          { title: "Change", cell: (g) => grantButtons(signal, g) },
        ], grants, filter || vhost ? "No grant matches." : "No user has access to a virtual host.")),
      ];
    }),
  ];
}
