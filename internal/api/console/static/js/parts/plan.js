// What a replay would send, and how to send just that.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { bytes, number, pluralize } from "../format.js";
import { encode, messageLink } from "../links.js";
import { aside, notice, time } from "./blocks.js";
import { skipReasons } from "./jobs.js";
import { table } from "./table.js";

/** @import { Task } from "../api.js" */
/** @import { Query } from "../links.js" */
/** @import { Region, Work } from "./region.js" */

/**
 * Plans a replay. start sends what was planned, and no message that has reached its queue since.
 * @param {Task} task @param {Query} filter @param {Query} request The other parameters.
 */
export async function planReplay(task, filter, request) {
  /** @param {Task} task @param {string} verb @param {Query} filter */
  async function run(task, verb, filter) {
    const [{ plan }] = await queryHistory(task, "operations", { ...request, verb, filter: encode(filter).toString() });
    if (!plan) throw new Error("The broker did not send a plan.");
    return plan;
  }
  const plan = await run(task, "plan-replay", filter);
  return { plan, start: (/** @type {Task} */ task) => run(task, "start-replay", { ...filter, until: filter.until || plan.record }) };
}

/** @param {Api.Plan} plan */
export function planDetails(plan) {
  const movesBack = plan.first.some((m) => m.died_in);
  /** @param {number | undefined} n @param {string} text */
  const warning = (n, text) => n !== undefined && notice("warn", "", `${text}: ${number(n)}.`);
  return [
    h("p", { role: "status" }, h("strong", {}, pluralize(plan.selected, "message")), ` (${bytes(plan.bytes)}) would go to ${plan.target}.`,
      plan.selected > 0 && plan.remove_from && ` Each leaves queue "${plan.remove_from}" as its copy is sent.`),
    plan.selected > 0 && plan.edits && notice("info", "The edit would", `${plan.edits.join("; ")}.`),
    plan.parked !== undefined && notice("info", "", `Parked messages are among them: ${number(plan.parked)}.`),
    warning(plan.imported, "Only their publisher says where these died, in x-death, so check the queues below"),
    warning(plan.other_versions, "A replay has already sent another version of these there"),
    warning(plan.copies, "Copies that earlier replays made are among them"),
    warning(plan.transient, "Transient messages, which a classic queue drops at a restart, are among them"),
    plan.unroutable !== undefined && notice("warn", "", `No queue takes ${pluralize(plan.unroutable, "message")}.`),
    skipReasons("left out", plan.left_out).map((text) => notice("warn", "", text)),
    plan.destinations.length > 0 && table([
      { title: "To queue", cell: (d) => d.queue },
      { title: "Messages", numeric: true, cell: (d) => number(d.messages) },
      { title: "Already acked there", numeric: true, cell: (d) => number(d.acked) },
    ], plan.destinations, ""),
    table([
      { title: "Message", cell: messageLink },
      { title: "Published", cell: (m) => time(m.time) },
      { title: "Exchange", cell: (m) => m.exchange ?? "(default)" },
      movesBack ? { title: "Goes back to", cell: (m) => m.died_in } : { title: "Routing key", cell: (m) => m.routing_key },
      { title: "Size", numeric: true, cell: (m) => bytes(m.size) },
    ], plan.first, "There is nothing to replay."),
    plan.selected > plan.first.length && aside(`These are the first ${plan.first.length}.`),
  ];
}

/**
 * The button that starts a previewed replay, and replaces the preview with the result.
 * @param {string} text @param {HTMLFormElement} form A change to it would discard that result. @param {Region} preview @param {Work} work
 */
export function startButton(text, form, preview, work) {
  return h("div", { class: "row" }, button(text, async () => {
    form.inert = true;
    preview.clear();
    await preview.show(work);
    form.inert = false;
  }, { class: "primary" }));
}

export const nothingLeft = () => notice("warn", "Nothing was replayed", "No message is left to send.");
