import { get, send } from "../api.js";
import { h } from "../dom.js";
import { link } from "../links.js";
import { badge, heading, notice } from "../parts/blocks.js";
import { changeButton, deletion, requireNew } from "../parts/change.js";
import { fields, input, select } from "../parts/form.js";
import { listFilter, listing } from "../parts/listing.js";
import { isAdministrator } from "../session.js";

/** @import { Page } from "../links.js" */
/** @import { Step } from "../parts/confirm.js" */
/** @import { Column } from "../parts/table.js" */

/** @param {Api.VHost} [v] The one to change, if it is not a new one. @returns {Step} */
function edit(v) {
  const given = { description: v?.description, default_queue_type: v?.default_queue_type };
  return {
    content: fields(
      !v && input("Name", "name", {}, { required: true }),
      input("Description", "description", given),
      select("Default queue type", "default_queue_type", given, [["classic", "Classic"], ["quorum", "Quorum"], ["stream", "Stream"]])),
    verb: v ? "Save" : "Add",
    async act(task, { name = v?.name ?? "", ...settings }) {
      if (!v) await requireNew(task, ["vhosts", name], `The virtual host ${name}`);
      await send(task, "PUT", ["vhosts", name], JSON.stringify(settings));
    },
  };
}

/** @param {AbortSignal} page @returns {Column<Api.VHost>[]} */
const columns = (page) => [
  { title: "Virtual host", sort: "name", cell: (v) => [link(v.name, "queues", { vhost: v.name }), v.protected_from_deletion && [" ", badge("info", "protected")]] },
  { title: "Description", sort: "description", cell: (v) => v.description },
  { title: "Default queue type", sort: "default_queue_type", cell: (v) => v.default_queue_type },
  { title: "Messages", numeric: true, sort: "messages", cell: (v) => v.messages },
  { title: "Change", cell: (v) => isAdministrator() && h("div", { class: "row" },
    changeButton(page, "Edit", `Edit the virtual host ${v.name}`, async (task) => edit(/** @type {Api.VHost} */ (await get(task, ["vhosts", v.name])))),
    !v.protected_from_deletion && changeButton(page, "Delete", `Delete the virtual host ${v.name}`, deletion(["vhosts", v.name], {
      verb: "Delete", unacked: "are dropped",
      note: notice("warn", "", "Its policies and all permissions in it are deleted too. A new virtual host of the same name does not inherit its history."),
    }))) },
];

/** @type {Page} */
export const vhosts = (_, signal) => [
  heading("Virtual hosts", "Whoever adds one gets all permissions in it.", isAdministrator() && changeButton(signal, "Add a virtual host", "Add a virtual host", () => edit())),
  listFilter({ vhosts: false }),
  listing(signal, ["vhosts"], columns(signal), "There are no virtual hosts."),
];
