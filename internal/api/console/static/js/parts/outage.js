// The warning that the broker has gone silent. A frozen broker or a lost network refuses nothing, so only time tells.
import { h, nodes } from "../dom.js";
import { timeOfDay } from "../format.js";
import { notice } from "./blocks.js";

/** The milliseconds of silence after which a request is overdue. */
const patience = 3000;

/** When each overdue request last heard from the broker. @type {Map<object, number>} */
const overdue = new Map();

export const outageBanner = h("div", { class: "outage" });

function updateBanner() {
  outageBanner.replaceChildren(...nodes(overdue.size > 0 && notice("warn", "The broker is not answering",
    `This page has been waiting since ${timeOfDay(Math.min(...overdue.values()))}. What is greyed out may be out of date.`)));
}

/** Watches one piece of work, and marks what it is to update as stale while the broker is silent. */
export class SilenceWatch {
  #timer = 0;
  #node;

  /** @param {Element | null} node */
  constructor(node) {
    this.#node = node;
    this.heard();
  }

  heard() {
    this.stop();
    const since = Date.now();
    this.#timer = setTimeout(() => {
      overdue.set(this, since);
      this.#node?.classList.add("stale");
      updateBanner();
    }, patience);
  }

  stop() {
    clearTimeout(this.#timer);
    if (!overdue.delete(this)) return;
    this.#node?.classList.remove("stale");
    updateBanner();
  }
}
