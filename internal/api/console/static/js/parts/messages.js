// The current or past contents of queues. They are read from the log, so no message is delivered or changed.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { bytes, dateTime, duration, number } from "../format.js";
import { currentRoute, href, link, messageLink } from "../links.js";
import { aside, badge, pager } from "./blocks.js";
import { explain } from "./narrate.js";
import { peekButton } from "./peek.js";
import { live } from "./region.js";
import { table } from "./table.js";

/** @import { Task } from "../api.js" */
/** @import { Params, Query } from "../links.js" */
/** @import { Column } from "./table.js" */

const limit = 100;
/** How many of the consumers that hold messages are offered as filters, the longest hold first. */
const maxHolders = 8;

/** @param {Api.Message} m */
export const stateBadge = (m) => badge(m.state === "ready" ? "accent" : m.state === "unacked" ? "info" : "warn",
  m.reason === "damaged" ? "parked, damaged" : m.state);

/**
 * Consumers on different connections may have the same tag.
 * @param {Api.Client} c
 */
export const holderOf = (c) => (c.consumer ?? c.address) && [c.consumer ?? "basic.get", c.connection_name ?? c.address].filter(Boolean).join(" on ");

/** @param {Api.Message} m */
export const failureOf = (m) => m.cause && `${explain(m.cause)}${m.source ? ` in ${m.source}` : ""}`;

/** @param {string} [queue] The queue that holds the messages now. @returns {Column<Api.Message>[]} */
const columns = (queue) => [
  { title: "Message", cell: messageLink },
  { title: "State", cell: (m) => [stateBadge(m), m.state === "unacked" && ` held by ${holderOf(m) ?? "a client"}`, m.until && ` until ${dateTime(m.until)}`] },
  { title: "Earlier deliveries", numeric: true, cell: (m) => m.attempts ?? 0 },
  { title: "Failed", cell: (m) => [failureOf(m), m.failed_at && aside(dateTime(m.failed_at))] },
  { title: "Size", numeric: true, cell: (m) => bytes(m.size) },
  { title: "Contents", numeric: true, cell: (m) => peekButton(m, queue) },
];

/** @param {AbortSignal} signal @param {Query} scope */
export const messageList = (signal, scope) => live(signal, (task) => messageTable(task, scope, "It is empty."));

/**
 * The open page's parameters "state", "consumer", "connection" and "after" say which of the queue's messages to show.
 * @param {Task} task @param {Query} scope @param {string} ifEmpty
 */
export async function messageTable(task, scope, ifEmpty) {
  const { page, params: { state, consumer, connection, after, ...params } } = currentRoute();
  const part = { state, consumer, connection };
  const address = (/** @type {Query} */ query) => href(page, { ...params, at: scope.at, ...query });
  const [then] = await queryHistory(task, "state", scope);
  const found = await queryHistory(task, "messages", { ...scope, ...part, after, limit: limit + 1 });
  const messages = found.slice(0, limit);
  const parts = partsOf(then, scope.at ? Date.parse(then.time) : Date.now());
  const shown = columns(scope.at ? undefined : String(scope.queue)).filter((c) => c.title !== "Failed" || messages.some((m) => m.cause));
  const isShown = (/** @type {Params} */ query) => address(query) === address(part);
  return [
    (parts.length > 2 || !isShown({})) && h("div", { class: "row chips" }, parts.map(([text, query], i) =>
      h("a", { id: `part-${i}`, href: address(query), "aria-current": isShown(query) && "true" }, text))),
    pager(after ? `These are ${number(messages.length)} later ones.` : `These are the first ${limit}.`, {
      "First messages": Boolean(after) && address(part),
      "Next messages": found.length > limit && address({ ...part, after: messages.at(-1)?.cursor }),
    }, "more-messages"),
    table(shown, messages, after || !isShown({}) ? "There are no such messages." : ifEmpty),
  ];
}

/**
 * The parts of a queue that can be listed by themselves. Without them, a full page of one would hide the others.
 * @param {Api.State} snapshot @param {number} now
 * @returns {[string, Params][]}
 */
function partsOf({ queues, unacked_by: holders = [] }, now) {
  // A queue that was deleted may still be listed before a newer one with the same name.
  const q = queues[queues.length - 1];
  /** @type {[string, string, number | undefined][]} */
  const states = [["ready", "Ready", q.ready], ["unacked", "Unacked", q.unacked], ["waiting", "Waiting to retry", q.waiting],
    ["dying", "Being dead-lettered", q.dying], ["parked", "Parked", q.parked]];
  return [
    ["All", {}],
    ...states.flatMap(([state, title, count]) => /** @type {[string, Params][]} */ (count ? [[`${title}: ${number(count)}`, { state }]] : [])),
    ...holders.slice(0, maxHolders).map((c) => /** @type {[string, Params]} */ ([
      `${holderOf(c)}: ${number(c.unacked)} for ${duration(Math.max(0, now - Date.parse(c.oldest)))}`,
      { state: "unacked", consumer: c.consumer, connection: c.connection?.toString() },
    ])),
  ];
}

/** @param {Api.State} state */
export function stateTable(state) {
  const depth = (/** @type {Api.PastQueue} */ q) => q.ready + q.unacked + (q.waiting ?? 0) + (q.parked ?? 0);
  const queues = state.queues.toSorted((a, b) => depth(b) - depth(a));
  return [
    table([
      { title: "Queue", cell: (q) => link(q.name, "past", { vhost: q.vhost, queue: q.name, at: state.record }) },
      { title: "Virtual host", cell: (q) => q.vhost },
      { title: "Ready", numeric: true, cell: (q) => q.ready },
      { title: "Unacked", numeric: true, cell: (q) => q.unacked },
      { title: "Waiting", numeric: true, cell: (q) => q.waiting ?? 0 },
      { title: "Parked", numeric: true, cell: (q) => q.parked ?? 0 },
      { title: "Consumers", numeric: true, cell: (q) => q.consumers },
    ], queues.slice(0, limit), "There were no queues."),
    queues.length > limit && aside(`These are the ${limit} deepest.`),
  ];
}
