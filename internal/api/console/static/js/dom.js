// Invariant: a string enters the page only through here, as a text node or an attribute's value.
import { setPressed } from "./press.js";

/** @typedef {Nested<Node | string | false | null | undefined>} Content */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {...Content} content
 */
export function h(tag, attributes = {}, ...content) {
  const element = document.createElement(tag);
  fill(element, attributes, content);
  return element;
}

/** @param {"svg" | "path" | "text"} tag @param {Attributes} attributes @param {...Content} content */
export function svg(tag, attributes, ...content) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  fill(element, attributes, content);
  return element;
}

/** @param {Element} element @param {Attributes} attributes @param {Content[]} content */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...content.flatMap(nodes));
}

/** @param {Content} content @returns {Node[]} */
export function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (!content) return [];
  return [typeof content === "string" ? document.createTextNode(escapeControls(content)) : content];
}

/**
 * Escapes the control characters that could hide or reorder the text around them.
 * @param {string} text
 */
function escapeControls(text) {
  return text.replace(/(?![\t\n\r])[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * Gives an element new children, but keeps unchanged nodes, and with them the focus, the selection and the scroll position.
 * A node that is kept keeps its listeners, so what a listener acts on must show in its node's attributes.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function patch(parent, children) {
  const focused = document.activeElement;
  const rank = focused ? lookalikes(parent, focused).indexOf(focused) : -1;
  merge(parent, children);
  // A row or a notice that comes or goes above the focused element gives its place to another.
  if (focused && rank >= 0 && focused !== document.activeElement) {
    const successors = lookalikes(parent, focused);
    /** @type {HTMLElement | undefined} */ (successors[rank] ?? successors[0])?.focus({ preventScroll: true });
  }
}

/** The elements within parent that do the same as this one. @param {Element} parent @param {Element} element */
function lookalikes(parent, element) {
  const purpose = (/** @type {Element} */ e) => ["id", "aria-label", "href", "name"].map((name) => e.getAttribute(name)).find(Boolean) ?? e.textContent;
  return [...parent.getElementsByTagName(element.tagName)].filter((e) => purpose(e) === purpose(element));
}

/** @param {Node} parent @param {Node[]} children */
function merge(parent, children) {
  const present = [...parent.childNodes];
  children.forEach((child, i) => {
    if (child instanceof HTMLDetailsElement && present[i] instanceof HTMLDetailsElement) child.open = present[i].open;
    if (i >= present.length) parent.appendChild(child);
    else if (present[i].cloneNode().isEqualNode(child.cloneNode())) merge(present[i], [...child.childNodes]);
    else present[i].replaceWith(child);
  });
  for (const extra of present.slice(children.length)) extra.remove();
}

/**
 * The button ignores presses until any promise that act returns has settled.
 * @param {string} text @param {() => unknown} act @param {Attributes} attributes
 */
export function button(text, act, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, text);
  let acting = false;
  element.addEventListener("click", () => {
    if (acting) return;
    setPressed(true);
    const result = act();
    acting = true;
    void Promise.resolve(result).finally(() => (acting = false));
  });
  return element;
}
