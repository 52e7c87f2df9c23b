// The basic building blocks of a page.
import { h } from "../dom.js";
import { dateTime } from "../format.js";

/** @import { Content } from "../dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "other" | "accent" | "plain"} Tone */

/** @param {string} title @param {string} about @param {...Content} actions */
export function heading(title, about = "", ...actions) {
  return h("div", { class: "row apart" },
    h("div", {}, h("h1", { tabindex: -1 }, title), about && h("p", { class: "faint" }, about)),
    h("div", { class: "row" }, ...actions));
}

/** @param {string} title @param {...Content} content */
export const card = (title, ...content) => h("section", { class: "card", "aria-label": title || undefined }, title && h("h2", {}, title), ...content);

/** @param {...Content} content */
export const pair = (...content) => h("div", { class: "pair" }, ...content);

/** @param {...Content} content */
export const empty = (...content) => h("p", { class: "empty" }, ...content);

/** @param {...Content} content */
export const aside = (...content) => h("p", { class: "faint" }, ...content);

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {Tone} tone @param {string} title @param {...Content} content */
export function notice(tone, title, ...content) {
  return h("p", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, title && h("strong", {}, title), ...content);
}

/**
 * The links to the other pages of a list, or nothing if there are none.
 * @param {string} position @param {Record<string, string | false>} targets Each link's address, by its text.
 * @param {string} [id] The last link's, which lets it keep the focus from page to page.
 */
export function pager(position, targets, id) {
  const links = Object.entries(targets).flatMap(([text, href]) => (href ? h("a", { class: "button", href }, text) : []));
  if (id) links.at(-1)?.setAttribute("id", id);
  return links.length > 0 && h("div", { class: "row apart" }, aside(position), h("div", { class: "row" }, links));
}

/** @param {string | number} at */
export const time = (at) => h("time", { datetime: new Date(at).toISOString() }, dateTime(at));

/** @param {Record<string, string>} all */
export function figures(all) {
  return h("dl", { class: "figures" }, Object.entries(all).map(([name, value]) => h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value))));
}

/**
 * Omits the entries without a value.
 * @param {Record<string, Content>} all
 */
export function facts(all) {
  return h("dl", { class: "facts" }, Object.entries(all).map(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])));
}
