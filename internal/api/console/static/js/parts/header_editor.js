// Edits headers. Only the rows that were changed go to the broker, so the others keep their exact types and bytes.
import { button, h } from "../dom.js";
import { plain } from "../format.js";

const types = ["string", "int64", "int32", "float", "bool", "timestamp", "bytes", "json"];

/** The broker refuses to change these. @param {string} name */
const isReserved = (name) => /^B?CC$/.test(name) || /^x-spoor-/i.test(name);

/** @param {Api.Content} content */
export function headerEditor({ headers = {}, header_types: typeOf = {} }) {
  const originals = Object.entries(headers).map(([name, value]) => row(name, Object.hasOwn(typeOf, name) ? typeOf[name] : "string", plain(value)));
  const rows = [...originals];
  const list = h("div", { class: "stack header-rows" }, rows.map((r) => r.node));
  const add = () => {
    const added = row(undefined, "string", "");
    rows.push(added);
    list.append(added.node);
    added.node.querySelector("input")?.focus();
  };
  return {
    node: [list, h("div", { class: "row" }, button("Add a header", add))],
    /** Returns the request's parameters. */
    edit() {
      const set = rows.filter((r) => r.node.isConnected && r.isChanged());
      const removed = originals.filter((r) => !r.node.isConnected && !set.some((other) => other.name() === r.name()));
      if (set.some((r) => r.name().includes("="))) throw new Error("A header whose name has an equals sign cannot be set.");
      return { set_header: set.map((r) => r.parameter()), remove_header: removed.map((r) => r.name()) };
    },
  };
}

/** @param {string | undefined} original The name, unless the row is new. @param {string} type @param {string} text */
function row(original, type, text) {
  const label = original ?? "the new header";
  const reserved = original !== undefined && isReserved(original);
  // JSON cannot show the types within a table or an array, so it can be removed or replaced, but not changed in place.
  const fixed = reserved || type === "other";
  const name = h("input", { "aria-label": `Name of ${label}`, placeholder: "Name", spellcheck: "false", required: true, readonly: original !== undefined });
  const kind = h("select", { "aria-label": `Type of ${label}`, disabled: fixed },
    [...new Set([...types, type])].map((value) => h("option", { selected: value === type }, value)));
  const value = h(/[\r\n]/.test(text) ? "textarea" : "input", { "aria-label": `Value of ${label}`, placeholder: "Value", spellcheck: "false", readonly: fixed });
  // As the default value too, so that the form does not trim it.
  name.defaultValue = original ?? "";
  value.defaultValue = text;
  const shown = value.value;
  const remove = () => {
    node.dispatchEvent(new Event("input", { bubbles: true }));
    node.remove();
  };
  const node = h("div", { class: "header-row" }, name, kind, value, button("Remove", remove, { "aria-label": `Remove ${label}`, disabled: reserved }));
  const nameOf = () => original ?? name.value;
  return {
    node,
    name: nameOf,
    isChanged: () => original === undefined || kind.value !== type || value.value !== shown,
    parameter: () => `${nameOf()}:${kind.value}=${value.value}`,
  };
}
