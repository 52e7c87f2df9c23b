// The current or past contents of queues. They are read from the log, so no message is delivered or changed.
import { queryHistory } from "../api.js";
import { bytes, dateTime } from "../format.js";
import { link, messageLink } from "../links.js";
import { aside, badge } from "./blocks.js";
import { peekButton } from "./peek.js";
import { table } from "./table.js";

/** @import { Task } from "../api.js" */
/** @import { Query } from "../links.js" */
/** @import { Column } from "./table.js" */

const limit = 100;

/** @param {Api.Message} m */
export const stateBadge = (m) => badge(m.state === "ready" ? "accent" : m.state === "unacked" ? "info" : "warn",
  m.reason === "damaged" ? "parked, damaged" : m.state);

/** @type {Column<Api.Message>[]} */
const columns = [
  { title: "Message", cell: messageLink },
  { title: "State", cell: (m) => [stateBadge(m), m.consumer && ` held by ${m.consumer}`, m.until && ` until ${dateTime(m.until)}`] },
  { title: "Earlier deliveries", numeric: true, cell: (m) => m.attempts ?? 0 },
  { title: "Size", numeric: true, cell: (m) => bytes(m.size) },
  { title: "Contents", numeric: true, cell: peekButton },
];

/** @param {Task} task @param {Query} scope @param {string} ifEmpty */
export async function messageTable(task, scope, ifEmpty) {
  const messages = await queryHistory(task, "messages", scope, limit);
  return [table(columns, messages.slice(0, limit), ifEmpty), messages.length > limit && aside(`These are the first ${limit}.`)];
}

/** @param {Api.State} state */
export function stateTable(state) {
  const queues = state.queues.toSorted((a, b) => b.ready + b.unacked - a.ready - a.unacked);
  return [
    table([
      { title: "Queue", cell: (q) => link(q.name, "past", { vhost: q.vhost, queue: q.name, at: state.record }) },
      { title: "Virtual host", cell: (q) => q.vhost },
      { title: "Ready", numeric: true, cell: (q) => q.ready },
      { title: "Unacked", numeric: true, cell: (q) => q.unacked },
      { title: "Parked", numeric: true, cell: (q) => q.parked ?? 0 },
      { title: "Consumers", numeric: true, cell: (q) => q.consumers },
    ], queues.slice(0, limit), "There were no queues."),
    queues.length > limit && aside(`These are the ${limit} deepest.`),
  ];
}
