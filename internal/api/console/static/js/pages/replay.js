// Invariant: a replay starts only from its preview's button, with exactly the request that was previewed.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { bytes, number, pluralize } from "../format.js";
import { encode, messageLink, replaceAddress } from "../links.js";
import { aside, card, heading, notice, time } from "../parts/blocks.js";
import { filterFields, filterOf } from "../parts/events.js";
import { fields, form, input, select, submit } from "../parts/form.js";
import { jobList, skipReasons } from "../parts/jobs.js";
import { Region } from "../parts/region.js";
import { table } from "../parts/table.js";
import { me } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params, Query } from "../links.js" */

const targets = [["queue", "Copy to a queue"], ["original_exchange", "Copy to original exchanges"], ["back_from", "Move dead letters back from"]];

/** @type {Record<string, number>} */
const milliseconds = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000, mo: 2_592_000_000, y: 31_536_000_000 };

/** @type {Page} */
export function replay(params, signal) {
  const outcome = new Region(signal);
  const jobs = jobList(signal);

  /** @param {Query} request */
  async function start(request) {
    outcome.clear();
    await outcome.show(async (task) => {
      // The replay may have started even if no response arrives.
      const [{ plan }] = await queryHistory(task, "operations", { ...request, verb: "start-replay" }).finally(jobs.refresh);
      if (!plan?.executed) return notice("warn", "Nothing was replayed", "No message is left to send.");
      return notice("good", `Replay ${plan.name} has begun`, `It sends ${pluralize(plan.selected, "message")}, and continues if you leave this page.`);
    });
  }

  /** @param {Params} values */
  function preview(values) {
    replaceAddress("replay", values);
    return outcome.show(async (task) => {
      const request = await requestOf(task, values);
      const [{ plan }] = await queryHistory(task, "operations", { ...request, verb: "plan-replay" });
      return plan && showPlan(plan, values.target === "back_from", needsAll(values) ? undefined : () => start(request));
    });
  }

  const choice = form({ class: "card" }, preview,
    h("h2", {}, "Messages with an event that matches"), filterFields(params, "one"),
    fields(
      select("With no filter", "all", params, [["", "Only preview"], ["true", "Replay all history"]]),
      select("If a replay has sent it there", "again", params, [["", "Leave it out"], ["true", "Send it again"]])),
    h("h2", {}, "Where they go"),
    fields(
      select("Target", "target", params, targets), input("Target queue", "to", params, { required: true }),
      input("Name of the replay", "name", params, { placeholder: "Optional" }),
      input("Messages a second", "rate", params, { type: "number", min: 1, placeholder: "No limit" })),
    submit("Preview"));
  const [target, to] = ["target", "to"].map((name) => /** @type {HTMLInputElement} */ (choice.elements.namedItem(name)));
  const updateTargetField = () => (to.disabled = target.value === "original_exchange");
  updateTargetField();
  choice.addEventListener("input", () => {
    updateTargetField();
    outcome.clear();
  });
  return [heading("Replay", "Send past messages again. Nothing is sent until you have seen the preview."), choice, outcome.node, card("Replays", jobs.node)];
}

/**
 * The broker cannot detect a missing filter, since the request always has an "until".
 * @param {Params} values
 */
function needsAll(values) {
  const filtered = Object.keys(filterOf(values)).some((name) => name !== "vhost" && values[name]?.trim());
  return !filtered && values.target !== "back_from" && values.all !== "true";
}

/**
 * Turns "since" and "until" into absolute points, so that the replay finds what the preview found.
 * @param {Task} task @param {Params} values
 * @returns {Promise<Query>}
 */
async function requestOf(task, values) {
  const { vhost = "", target, to, name, rate, all, again } = values;
  const fixed = { ...values, since: resolveAge(values.since), until: resolveAge(values.until) };
  if (!fixed.until && target !== "back_from") {
    fixed.until = me.powers[vhost]?.includes("history") ? String((await queryHistory(task, "state", { vhost }))[0].record) : new Date().toISOString();
  }
  const where = target === "back_from" ? { back_from: to } : target === "original_exchange" ? { to_original_exchange: "true" } : { to };
  return { filter: encode(filterOf(fixed)).toString(), name, rate, all, again, ...where };
}

/**
 * Turns an age such as 1h30m into the time that it means now.
 * @param {string} when
 */
function resolveAge(when = "") {
  const parts = [...when.matchAll(/(\d+(?:\.\d+)?)(ms|mo|[smhdwy])/g)];
  if (parts.length === 0 || parts.map(([part]) => part).join("") !== when.trim()) return when;
  return new Date(parts.reduce((at, [, n, unit]) => at - Number(n) * milliseconds[unit], Date.now())).toISOString();
}

/** @param {Api.Plan} plan @param {boolean} moves @param {(() => unknown) | undefined} start */
function showPlan(plan, moves, start) {
  const messages = pluralize(plan.selected, "message");
  return card("Preview",
    h("p", { role: "status" }, h("strong", {}, messages), ` (${bytes(plan.bytes)}) would go to ${plan.target}.`),
    plan.copies !== undefined && notice("warn", "", `Copies that earlier replays made are among them: ${number(plan.copies)}.`),
    plan.transient !== undefined && notice("warn", "", `Transient messages, which a restart drops, are among them: ${number(plan.transient)}.`),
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
      moves ? { title: "Goes back to", cell: (m) => m.died_in } : { title: "Routing key", cell: (m) => m.routing_key },
      { title: "Size", numeric: true, cell: (m) => bytes(m.size) },
    ], plan.first, "There is nothing to replay."),
    plan.selected > plan.first.length && aside(`These are the first ${plan.first.length}.`),
    plan.selected > 0 && !start && notice("warn", "There is no filter", 'Add one, or choose "Replay all history" and preview again.'),
    plan.selected > 0 && start && h("div", { class: "row" },
      button(`Replay ${messages}`, start, { class: "primary" }), moves && aside("Dead letters that arrive before you start will move too.")));
}
