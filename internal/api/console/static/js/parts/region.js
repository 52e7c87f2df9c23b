// A region is a part of a page that waits for the broker, and then shows the result or the error.
import { ApiError, isForbidden, isNotFound, isUnavailable } from "../api.js";
import { h, nodes, patch } from "../dom.js";
import { localTimes, number } from "../format.js";
import { claimPress, reveal } from "../press.js";
import { notice } from "./blocks.js";
import { SilenceWatch } from "./outage.js";

/** @import { Task } from "../api.js" */
/** @import { Content } from "../dom.js" */
/** @typedef {(task: Task) => Promise<Content>} Work */

/** The milliseconds between a live region's response and its next request. */
const refreshInterval = 2000;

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
    let [patching, revealing] = [inBackground, !inBackground && claimPress()];
    if (!inBackground) this.node.setAttribute("aria-busy", "true");
    if (!inBackground && !this.node.hasChildNodes()) this.node.append(status);
    this.node.classList.remove("partial");
    const notes = new Notes();
    const silence = new SilenceWatch(this.node);

    /** @param {Content} content @param {boolean} complete */
    const display = (content, complete) => {
      if (signal.aborted) return;
      status.remove();
      if (patching) patch(this.node, notes.around(content));
      else this.node.replaceChildren(...notes.around(content));
      if (complete) this.node.removeAttribute("aria-busy");
      else this.node.prepend(status);
      this.node.classList.toggle("partial", !complete);
      if (revealing) reveal(this.node);
      [patching, revealing] = [true, false];
    };
    /** @param {Api.Progress} p */
    const onProgress = (p) => {
      if (notes.take(p) || p.done === 0 || inBackground || signal.aborted) return;
      status.textContent = `The broker is ${p.task}: ${Math.floor((100 * p.done) / p.total)}%`;
      this.node.prepend(status);
    };
    /** @param {Content} content */
    const showSoFar = (content) => inBackground || display(content, false);
    const { content, error } = await work({ signal, onProgress, onData: () => silence.heard(), showSoFar }).then(
      (content) => ({ content, error: undefined }),
      (/** @type {unknown} */ error) => ({ content: failure(error), error }));
    silence.stop();
    display(content, true);
    return error;
  }

  /**
   * Like show, for work that changes nothing: it is tried again for as long as the broker is unavailable.
   * @param {Work} work
   */
  async load(work) {
    for (let again = false; ; again = true) {
      const [shown, latest] = [this.show(work, again), this.#latest.signal];
      if (!isUnavailable(await shown)) return;
      await pause();
      if (this.#page.aborted || latest.aborted) return;
    }
  }
}

/** What the broker has said about a result, besides its items. */
class Notes {
  /** @type {Set<string>} */
  #general = new Set();
  /** A page that stops reading a response early gets only the running count, and not the final note. */
  #unread = "";

  /** Returns whether the report was a note. @param {Api.Progress} p */
  take(p) {
    if (p.unread) this.#unread = p.note ?? `bodies that could not be read so far, and may match: ${number(p.unread.count)}`;
    else if (p.note) this.#general.add(p.note);
    return Boolean(p.unread ?? p.note);
  }

  /** @param {Content} content */
  around(content) {
    return nodes([this.#unread && notice("warn", "", sentence(this.#unread)), content, [...this.#general].map((note) => notice("info", "", sentence(note)))]);
  }
}

export const pause = () => new Promise((resolve) => setTimeout(resolve, refreshInterval));

/** @param {AbortSignal} page @param {Work} work */
export function load(page, work) {
  const region = new Region(page);
  void region.load(work);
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
      await pause();
      if (!document.hidden && !page.aborted && (isDue() || isUnavailable(error))) error = await region.show(work, true);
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

/**
 * Makes a sentence of the broker's text. What it quotes, and an expression on a later line, are the user's own and stay as they are.
 * @param {string} text
 */
export function sentence(text) {
  const local = text.replace(/"(?:[^"\\]|\\.)*"|\n.*|([^"\n]+)/g, (part, /** @type {string | undefined} */ prose) => (prose ? localTimes(prose) : part));
  return local.charAt(0).toUpperCase() + local.slice(1) + (local.endsWith(".") ? "" : ".");
}
