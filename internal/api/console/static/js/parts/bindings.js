// The list of bindings, and the dialogs that add and remove one.
import { send } from "../api.js";
import { pairs } from "../format.js";
import { exchangeLink, queueLink } from "../links.js";
import { changeButton, deletion } from "./change.js";
import { fields, input, select, textarea, vhostSelect } from "./form.js";
import { parseObject } from "./json.js";

/** @import { Params } from "../links.js" */
/** @import { Column } from "./table.js" */

/** @param {Params | Api.Binding} b */
const pathOf = (b) => ["bindings", b.vhost ?? "", "e", b.source ?? "", b.destination_type === "queue" ? "q" : "e", b.destination ?? ""];

/** @param {AbortSignal} page @returns {Column<Api.Binding>[]} */
export const bindingColumns = (page) => [
  { title: "From", sort: "source", cell: (b) => exchangeLink(b.vhost, b.source) },
  { title: "Routing key", sort: "routing_key", cell: (b) => b.routing_key },
  { title: "To", sort: "destination", cell: (b) => [`${b.destination_type} `, (b.destination_type === "queue" ? queueLink : exchangeLink)(b.vhost, b.destination)] },
  { title: "Virtual host", sort: "vhost", cell: (b) => b.vhost },
  { title: "Arguments", cell: (b) => pairs(b.arguments) },
  { title: "Change", cell: (b) => b.source !== "" && unbindButton(page, b) },
];

/** @param {AbortSignal} page @param {Api.Binding} b */
function unbindButton(page, b) {
  const details = [`key "${b.routing_key}"`, pairs(b.arguments)].filter(Boolean).join(", ");
  return changeButton(page, "Unbind", `Unbind the ${b.destination_type} ${b.destination} from ${b.source} in ${b.vhost} (${details})`,
    deletion([...pathOf(b), b.properties_key], { verb: "Unbind" }));
}

/** @param {AbortSignal} page @param {Params} given */
export const bindButton = (page, given) => changeButton(page, "Bind", "Add a binding", () => ({
  content: fields(
    input("From the exchange", "source", given, { required: true }),
    input("Routing key", "routing_key", given),
    vhostSelect(given, "one"),
    select("To a", "destination_type", given, [["queue", "Queue"], ["exchange", "Exchange"]]),
    input("Named", "destination", given, { required: true }),
    textarea("Arguments, as a JSON object", "arguments", { rows: 2, placeholder: '{"x-match": "all", "region": "eu"}' })),
  verb: "Bind",
  async act(task, values) {
    await send(task, "POST", pathOf(values), JSON.stringify({ routing_key: values.routing_key, arguments: parseObject("arguments", values.arguments) }));
  },
}));
