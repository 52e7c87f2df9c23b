// The Protobuf descriptor sets with which the broker decodes bodies.
import { requestItems } from "../api.js";
import { button, h } from "../dom.js";
import { bytes, pluralize } from "../format.js";
import { aside, card, heading, notice } from "../parts/blocks.js";
import { confirm } from "../parts/confirm.js";
import { fields, input, textarea, vhostSelect } from "../parts/form.js";
import { Region } from "../parts/region.js";
import { table } from "../parts/table.js";
import { me } from "../session.js";

/** @import { Page, Params } from "../links.js" */

/** The limit on a request's body. */
const maxUpload = 1024 * 1024;

/** @type {Page} */
export function schemas(params, signal) {
  const list = new Region(signal);
  const allowed = me.tags.some((tag) => tag === "administrator" || tag === "policymaker");
  /** @param {string} text @param {() => Promise<boolean>} act @param {string} [label] */
  const control = (text, act, label) => button(text, async () => (await act()) && refresh(), { disabled: !allowed, "aria-label": label });
  /** @returns {Promise<void>} */
  const refresh = () => list.load(async (task) => table([
    { title: "Name", cell: (s) => s.name },
    { title: "Virtual host", cell: (s) => s.vhost },
    { title: "Message types", cell: (s) => h("details", {}, h("summary", {}, pluralize(s.types.length, "type")), s.types.map((name) => h("p", {}, h("code", {}, name)))) },
    { title: "For messages that name no type", cell: (s) => s.mappings?.map((m) => h("p", {}, `${subjectOf(m)}: `, h("code", {}, m.type))) },
    { title: "Size", numeric: true, cell: (s) => bytes(s.size) },
    { title: "Added by", cell: (s) => s.operator },
    {
      title: "Actions", numeric: true,
      cell: (s) => [control("Replace", () => add(signal, valuesOf(s), true), `Replace ${s.name}`), " ", control("Delete", () => remove(signal, s), `Delete ${s.name}`)],
    },
  ], /** @type {Api.Schema[]} */ (await requestItems(task, "GET", ["schemas"], { vhost: params.vhost })), "There are no schemas. MessagePack, CBOR and JSON need none."));
  void refresh();
  return [
    heading("Schemas", "With a Protobuf descriptor set, Peek and searches decode a virtual host's bodies, those already published too.",
      control("Add a schema", () => add(signal, { vhost: params.vhost }, false))),
    !allowed && aside("Changing schemas needs the policymaker or administrator tag."),
    card("", list.node),
  ];
}

/** @param {Api.Mapping} m */
const subjectOf = (m) => (m.routing_key ? `Routing key ${m.routing_key}` : m.exchange ? `Exchange ${m.exchange}` : "Any other");

/** @param {Api.Schema} s @returns {Params} */
function valuesOf({ vhost, name, mappings = [] }) {
  const lines = (/** @type {"exchange" | "routing_key"} */ by) => mappings.filter((m) => m[by]).map((m) => `${m[by]}=${m.type}`).join("\n");
  return { vhost, name, exchange: lines("exchange"), routing_key: lines("routing_key"), default_type: mappings.find((m) => !m.exchange && !m.routing_key)?.type };
}

/** @param {AbortSignal} signal @param {Params} given @param {boolean} replacing */
function add(signal, given, replacing) {
  const file = h("input", { type: "file", required: true });
  /** @param {string} title @param {string} name @param {string} placeholder */
  const mappings = (title, name, placeholder) => {
    const label = textarea(title, name, { rows: 2, placeholder });
    label.querySelector("textarea")?.append(given[name] ?? "");
    return label;
  };
  const lines = (text = "") => text.split("\n").map((line) => line.trim());
  return confirm(signal, replacing ? `Replace ${given.name}` : "Add a schema", () => ({
    content: [
      aside("Make the file with ", h("code", {}, "protoc --include_imports --descriptor_set_out=FILE"), " or ", h("code", {}, "buf build -o FILE"), "."),
      fields(h("label", { class: "wide" }, h("span", {}, "Descriptor set"), file),
        !replacing && [input("Name", "name", given, { placeholder: "The file's name" }), vhostSelect(given, "one")]),
      aside("A message may name its type in its content type (proto=shop.Order) or its type property. For those that do not, these are tried in order."),
      fields(mappings("Types by routing key, one a line", "routing_key", "refund.#=shop.Refund"), mappings("Types by exchange, one a line", "exchange", "orders=shop.Order"),
        input("Default type", "default_type", given, { placeholder: "Optional" })),
    ],
    verb: replacing ? "Replace" : "Add",
    act: async (task, values) => {
      const [chosen] = file.files ?? [];
      if (chosen.size > maxUpload) throw new Error(`The file has ${bytes(chosen.size)}, and the console can send ${bytes(maxUpload)}. Use spoor schema add, which first removes its comments`);
      const key = replacing ? { vhost: given.vhost, name: given.name } : { vhost: values.vhost, name: values.name || chosen.name.replace(/\.[^.]*$/, "") };
      const existing = /** @type {Api.Schema[]} */ (await requestItems(task, "GET", ["schemas"], { vhost: key.vhost }));
      if (!replacing && existing.some((s) => s.name === key.name)) throw new Error(`There is already a schema named ${key.name}. Choose another name, or replace that one`);
      const query = { ...key, routing_key: lines(values.routing_key), exchange: lines(values.exchange), default_type: values.default_type };
      const [added] = /** @type {Api.Schema[]} */ (await requestItems(task, "PUT", ["schemas"], query, chosen));
      return { content: notice("good", `${added.replaced ? "Replaced" : "Added"} ${added.name}`, `It has ${pluralize(added.types.length, "message type")}.`) };
    },
  }));
}

/** @param {AbortSignal} signal @param {Api.Schema} s */
const remove = (signal, { vhost, name, types }) => confirm(signal, `Delete ${name}`, () => ({
  content: h("p", {}, `Bodies of its ${pluralize(types.length, "message type")} in ${vhost} could no longer be shown or searched. No message changes.`),
  verb: "Delete the schema",
  destroys: true,
  act: async (task) => void (await requestItems(task, "DELETE", ["schemas"], { vhost, name })),
}));
