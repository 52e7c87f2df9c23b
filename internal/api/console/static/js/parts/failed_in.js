// Works out where messages failed, which is where a replay should send them. It reads no payload.
import { queryHistory } from "../api.js";
import { filterOf } from "./events.js";
import { total } from "./failure_groups.js";

/** @import { Task } from "../api.js" */
/** @import { Params } from "../links.js" */
/** @typedef {{ target?: string, to?: string, why?: string }} Suggestion */

const eventLimit = 2000;

/** The milliseconds that a search for dead-letterings may hold up a page. */
const patience = 3000;

/** The states in which a replay can take a message off its queue. */
const movable = ["ready", "waiting", "parked"];

/**
 * A message's virtual host, the queue where it failed or else the first that it reached, and its copies that could be moved.
 * @param {Task} task @param {Params} selector The first message that this names counts.
 */
export async function locate(task, selector) {
  const items = await queryHistory(task, "trace", selector, eventLimit);
  const all = items.flatMap((item) => item.event ?? []);
  const [first] = all;
  const events = all.filter((e) => e.message === first.message).reverse();
  const copies = items.flatMap((item) => item.copy ?? []).filter((c) => c.message === first.message && c.queue);
  // A message that expires in a retry queue or a dead-letter queue has failed elsewhere.
  const failure = events.find((e) => e.type === "park" || (e.type === "dead-letter" && e.reason !== "expired"))
    ?? events.findLast((e) => e.type === "dead-letter")
    ?? events.find((e) => e.queue && ["nack", "reject", "expire", "drop", "purge", "discard"].includes(e.type) && e.reason !== "replayed");
  const held = copies.filter((c) => movable.includes(c.state));
  const failedIn = failure?.queue ?? (await importedSource(task, first, held));
  // Moving it back sends it to the queue that it left last, or to its own if it is parked.
  const last = events.find((e) => e.type === "dead-letter");
  const letter = held.find((c) => (c.state === "parked" ? c.queue === failedIn : last
    ? last.queue === failedIn && last.queues?.includes(c.queue ?? "") : !failure && failedIn !== undefined));
  return { first, failedIn, reached: first.queues?.[0], letter, held, unacked: copies.find((c) => c.state === "unacked") };
}

/** The queue that a dead letter from another broker names. @param {Task} task @param {Api.Event} publish @param {Api.Copy[]} held */
async function importedSource(task, { vhost, message }, held) {
  return held.length === 1 ? (await groupsIn(task, { vhost, queue: held[0].queue, message: String(message) }))[0]?.source : undefined;
}

/** The matching messages in a queue, by where they have failed, if they have. @param {Task} task @param {Params} params */
const groupsIn = (task, params) => queryHistory(task, "failures", { ...filterOf(params), by: "source" });

/**
 * The target for a selection that came without one.
 * @param {Task} task @param {Params} params
 * @returns {Promise<Suggestion>}
 */
export async function suggestTarget(task, params) {
  const { vhost, queue, source, message, message_id, correlation_id, type = "" } = params;
  const stillHeld = !/ack|deliver|purge|discard|drop|expire/.test(type);
  if (queue) return forQueue(task, { vhost, queue, source, message, message_id, correlation_id }, stillHeld);
  if (source) return { to: source };
  if (!/^\d+$/.test(message ?? "") && !message_id) return {};
  const { failedIn, reached, letter } = await locate(task, message ? { message } : { message_id });
  if (letter && stillHeld) return { target: "back_from", to: letter.queue, why: `It failed in ${failedIn}, so it moves back there from ${letter.queue}.` };
  return failedIn ? { to: failedIn, why: `It failed in ${failedIn}, so that is the target.` } : { to: reached };
}

/** @param {Task} task @param {Params} params @param {boolean} stillHeld Whether the selection can be of messages that are in the queue now. */
async function forQueue(task, params, stillHeld) {
  const { queue } = params;
  const brief = { ...task, signal: AbortSignal.any([task.signal, AbortSignal.timeout(patience)]) };
  const [groups, deaths] = await Promise.all([
    groupsIn(task, params),
    queryHistory(brief, "events", filterOf({ ...params, type: "dead-letter" }), eventLimit).catch(() => []),
  ]);
  // A queue whose consumers reject messages may get them back from a retry queue, and is no dead-letter queue.
  if (deaths.some((e) => e.queue === queue && e.reason !== "expired")) return { to: queue };
  const held = groups.filter((g) => g.source);
  const sources = [...new Set([...held.map((g) => g.source), ...deaths.map((e) => e.queue)])].filter((name) => name && name !== queue);
  // A dead-letter queue may also hold a few messages that were published to it.
  if (sources.length === 0 || 2 * total(held) < total(groups)) return { to: queue };
  const failed = `The messages in ${queue} failed in ${sources.slice(0, 5).join(", ")}${sources.length > 5 ? " and others" : ""}`;
  if (stillHeld && held.length > 0) return { target: "back_from", to: queue, why: `${failed}. Those that it still holds move back there.` };
  if (sources.length === 1) return { to: sources[0], why: `${failed}, so that is the target.` };
  return { why: `${failed}. Choose one as "Failed in queue" and as the target.` };
}
