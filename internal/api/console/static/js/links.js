// All that a page shows follows from its address, #/PAGE?PARAMETERS, and opening one changes nothing.
import { h } from "./dom.js";

/** @import { Content } from "./dom.js" */
/** @typedef {Record<string, string | number | string[] | undefined>} Query */
/** @typedef {Record<string, string | undefined>} Params */
/** @typedef {(params: Params, signal: AbortSignal) => Content} Page The signal ends when the page is left. */

/**
 * Leaves out what is empty, which the API would refuse.
 * @param {Query} query
 */
export function encode(query) {
  const encoded = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value !== undefined && value !== "") encoded.append(name, String(value));
    }
  }
  return encoded;
}

/** @param {string} page @param {Query} query */
export function href(page, query = {}) {
  const encoded = encode(query).toString();
  return `#/${page}${encoded && "?"}${encoded}`;
}

export function here() {
  const [page, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { page: page || "overview", params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/**
 * Opens a page, afresh if it is open already.
 * @param {string} page @param {Query} query
 */
export function go(page, query) {
  if (location.hash === href(page, query)) dispatchEvent(new Event("hashchange"));
  else location.hash = href(page, query);
}

/**
 * Brings the address up to date with what the open page shows.
 * @param {string} page @param {Query} query
 */
export function remember(page, query) {
  history.replaceState(null, "", href(page, query));
}

/** @param {Content} text @param {string} page @param {Query} query */
export const link = (text, page, query = {}) => h("a", { href: href(page, query) }, text);

/** @param {string} text @param {string} page @param {Query} query */
export const action = (text, page, query) => h("a", { class: "button", href: href(page, query) }, text);

/** @param {string | undefined} vhost @param {string} name */
export const queueLink = (vhost, name) => link(name, "queue", { vhost, name });

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) => link(name || "(default)", "exchange", { vhost, name: name || "amq.default" });

/** @param {Partial<Api.Named>} m */
export const messageName = (m) => `#${m.message} ${m.message_id ?? ""}`.trim();

/** @param {Partial<Api.Named>} m */
export const messageLink = (m) => link(messageName(m), "message", { message: m.message });
