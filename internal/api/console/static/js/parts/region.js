// A region is a part of a page that waits for the broker, and then shows the result or the error.
import { ApiError, isForbidden, isNotFound } from "../api.js";
import { h, nodes, patch } from "../dom.js";
import { number } from "../format.js";
import { notice } from "./blocks.js";

/** @import { Task } from "../api.js" */
/** @import { Content } from "../dom.js" */
/** @typedef {(task: Task) => Promise<Content>} Work */

/** The milliseconds between a live region's response and its next request. */
export const refreshInterval = 2000;

export class Region {
  node = h("div", { class: "stack" });
  #latest = new AbortController();
  #page;

  /** @param {AbortSignal} page */
  constructor(page) {
    this.#page = page;
  }

  /** Empties the region, and aborts any work in progress. */
  clear() {
    this.#latest.abort();
    this.node.removeAttribute("aria-busy");
    this.node.replaceChildren();
  }

  /**
   * Shows the result of the work, unless newer work has begun by then.
   * @param {Work} work
   * @param {boolean} inBackground Whether to show no loading state, and then to update only what has changed.
   * @returns {Promise<unknown>} The work's error, if any.
   */
  async show(work, inBackground = false) {
    this.#latest.abort();
    this.#latest = new AbortController();
    const signal = AbortSignal.any([this.#page, this.#latest.signal]);
    const status = h("p", { class: "faint", role: "status" }, "Loading…");
    if (!inBackground) this.node.setAttribute("aria-busy", "true");
    if (!this.node.hasChildNodes()) this.node.append(status);
    /** @type {Set<string>} */
    const notes = new Set();
    // A page that stops reading a response early gets only the running count, and not the final note.
    let unread = "";
    /** @param {Api.Progress} p */
    const onProgress = (p) => {
      if (p.unread) unread = p.note ?? `bodies that could not be read so far, and may match: ${number(p.unread.count)}`;
      else if (p.note) notes.add(p.note);
      else if (p.done > 0 && !inBackground && !signal.aborted) {
        status.textContent = `The broker is ${p.task}: ${Math.floor((100 * p.done) / p.total)}%`;
        this.node.prepend(status);
      }
    };
    const { content, error } = await work({ signal, onProgress }).then(
      (content) => ({ content, error: undefined }),
      (/** @type {unknown} */ error) => ({ content: failure(error), error }));
    if (signal.aborted) return error;
    const children = [...nodes(unread !== "" && notice("warn", "", sentence(unread))), ...nodes(content), ...[...notes].map((note) => notice("info", "", sentence(note)))];
    if (inBackground) patch(this.node, children);
    else this.node.replaceChildren(...children);
    this.node.removeAttribute("aria-busy");
    return error;
  }
}

/** @param {AbortSignal} page @param {Work} work */
export function load(page, work) {
  const region = new Region(page);
  void region.show(work);
  return region.node;
}

/**
 * Repeats the work while the page is visible, until it fails for lack of a permission.
 * @param {AbortSignal} page @param {Work} work @param {() => boolean} isDue
 */
export function live(page, work, isDue = () => true) {
  const region = new Region(page);
  void (async () => {
    let error = await region.show(work);
    while (!page.aborted && !isForbidden(error)) {
      await new Promise((resolve) => setTimeout(resolve, refreshInterval));
      if (!document.hidden && !page.aborted && isDue()) error = await region.show(work, true);
    }
  })();
  return region.node;
}

export const noMajority = () => notice("bad", "This node cannot reach a majority of its cluster",
  "It takes no clients and confirms nothing until more than half of the nodes are back. Until then, read history with spoor on the node's own machine.");

/** @param {unknown} error */
export function failure(error) {
  const text = sentence(error instanceof Error ? error.message : String(error));
  if (error instanceof ApiError && error.status === 503 && text.includes("majority")) return noMajority();
  if (isForbidden(error)) return notice("warn", "You do not have permission for this", text);
  if (isNotFound(error)) return notice("plain", "Not found", text === "Not Found." ? "It does not exist, or no longer does." : text);
  // Use a fixed-width font, since a line may point at a column in the line above it.
  const shown = text.includes("\n") ? h("code", {}, text) : text;
  return notice("bad", error instanceof ApiError && error.status === 0 ? "The broker does not answer" : "That did not work", shown);
}

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
