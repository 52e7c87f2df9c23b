// A page's address, #/PAGE?PARAMETERS, determines all that it shows. Opening a page changes nothing on the broker.
import { h } from "./dom.js";

/** @import { Content } from "./dom.js" */
/** @typedef {Record<string, string | number | string[] | undefined>} Query */
/** @typedef {Record<string, string | undefined>} Params */
/** @typedef {(params: Params, signal: AbortSignal) => Content} Page The signal ends when the page is left. */

/**
 * Omits empty values, which the API would reject.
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

export function currentRoute() {
  const [page, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { page: page || "overview", params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/**
 * Opens a page, or reloads it if it is already open.
 * @param {string} page @param {Query} query
 */
export function navigate(page, query) {
  if (location.hash === href(page, query)) dispatchEvent(new Event("hashchange"));
  else location.hash = href(page, query);
}

/**
 * Opens a page in place of the open one, so that going back does not return to it.
 * @param {string} page @param {Query} query
 */
export const redirect = (page, query) => location.replace(href(page, query));

/**
 * Brings the address up to date with what the open page shows.
 * @param {string} page @param {Query} query
 */
export function replaceAddress(page, query) {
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
