// Forms and their fields. A field takes its initial value from the page's parameter of the same name.
import { h } from "../dom.js";
import { pin } from "../moments.js";
import { setPressed } from "../press.js";
import { defaultVHost, vhosts } from "../session.js";

/** @import { Attributes, Content } from "../dom.js" */
/** @import { Params } from "../links.js" */

/** The fields that hold a point in time. */
const moments = ["since", "until", "at"];

/** The milliseconds within which a second submission is a slip of the hand. */
const slip = 500;

/**
 * The form ignores another submission until any promise that submit returns has settled, unless the user has changed something.
 * @param {Attributes} attributes @param {(values: Params) => unknown} submit @param {...Content} content
 */
export function form(attributes, submit, ...content) {
  const element = h("form", { autocomplete: "off", ...attributes }, ...content);
  /** @type {SubmitEvent | undefined} */
  let pending;
  element.addEventListener("input", () => (pending = undefined));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    if (pending) return;
    element.querySelectorAll("input").forEach(tidy);
    const values = Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, typeof value === "string" ? value : ""]));
    setPressed(true);
    const result = submit(values);
    pending = event;
    void Promise.all([result, new Promise((resolve) => setTimeout(resolve, slip))]).finally(() => pending === event && (pending = undefined));
  });
  return element;
}

/**
 * Trims what was typed or pasted. A value that came with a link stays as it is, since a name may end with a space.
 * @param {HTMLInputElement} field
 */
function tidy(field) {
  if (!["text", "search"].includes(field.type)) return;
  if (moments.includes(field.name)) field.value = pin(field.value);
  else if (field.value !== field.defaultValue) field.value = field.value.trim();
}

/** @param {...Content} content */
export const fields = (...content) => h("div", { class: "fields" }, ...content);

/** @param {string} text @param {...Content} beside */
export const submit = (text, ...beside) => h("div", { class: "row" }, h("button", { id: "submit", class: "primary" }, text), ...beside);

/** @param {string} title @param {HTMLElement} control @param {boolean} wide */
const labelled = (title, control, wide = false) => h("label", { class: wide && "wide" }, h("span", {}, title), control);

/** @param {string} title @param {string} name @param {Params} params @param {Attributes} attributes */
export function input(title, name, params, { wide, ...attributes } = {}) {
  return labelled(title, h("input", { id: `field-${name}`, name, value: params[name], spellcheck: "false", ...attributes }), Boolean(wide));
}

/** @param {string} title @param {string} name @param {Attributes} attributes */
export const textarea = (title, name, attributes) => labelled(title, h("textarea", { name, spellcheck: "false", ...attributes }), true);

/** @param {string} title @param {string} name @param {Params} params @param {string[][]} options Each is a value and its text. */
export function select(title, name, params, options) {
  const chosen = params[name];
  // Keep a value from a link even if it is not among the options, so that it is not silently replaced.
  const all = chosen && !options.some(([value]) => value === chosen) ? [...options, [chosen, chosen]] : options;
  return labelled(title, h("select", { id: `field-${name}`, name }, all.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));
}

/** @param {Params} params @param {"one" | "any"} how */
export function vhostSelect(params, how) {
  const options = vhosts().map((name) => [name, name]);
  if (how === "any") return select("Virtual host", "vhost", params, [["", "All"], ...options]);
  return select("Virtual host", "vhost", { vhost: params.vhost || defaultVHost() }, options);
}
