// Lists of events, and the filter that selects them.
import { link, messageLink } from "../links.js";
import { badge, time } from "./blocks.js";
import { fields, input, select, vhostSelect } from "./form.js";
import { narrate, toneOf } from "./narrate.js";
import { table } from "./table.js";

/** @import { Params, Query } from "../links.js" */
/** @import { Column } from "./table.js" */

/**
 * Links to the event's queue as it was just after the event.
 * @param {Api.Event} e
 */
export function timeTravelLink(e) {
  const anchor = link(time(e.time), "past", { vhost: e.vhost, queue: e.queue ?? e.queues?.[0], at: e.record });
  anchor.title = `Travel to record ${e.record}`;
  return anchor;
}

/** @type {Column<Api.Event>[]} */
const columns = [
  { title: "Record", numeric: true, cell: (e) => String(e.record) },
  { title: "Time", cell: timeTravelLink },
  { title: "Event", cell: (e) => badge(toneOf(e), e.type) },
  { title: "Message", cell: (e) => e.message !== undefined && messageLink(e) },
  { title: "Virtual host", cell: (e) => e.vhost },
  { title: "What happened", cell: narrate },
];

/** @param {Api.Event[]} events @param {string} ifEmpty */
export function eventTable(events, ifEmpty) {
  const severalVHosts = new Set(events.flatMap((e) => e.vhost ?? [])).size > 1;
  const list = table(columns.filter((c) => severalVHosts || c.title !== "Virtual host"), events, ifEmpty);
  list.classList.add("events");
  return list;
}

/** Each filter's parameter, title and example. */
const filters = [
  ["search", "Text", "An order number, or any text in an id, a header or a body"],
  ["message_id", "Message id"],
  ["correlation_id", "Correlation id"],
  ["message", "Message numbers", "Such as 17, 42"],
  ["queue", "Queue"],
  ["exchange", "Exchange"],
  ["routing_key", "Routing key", "A pattern, such as order.#"],
  ["since", "Since", "15m, 14:03 or a record"],
  ["until", "Until", "Now"],
  ["type", "Event types", "Such as nack, dead-letter"],
  ["cause", "Cause of failure"],
  ["source", "Failed in queue"],
  ["consumer", "Consumer tag"],
  ["user", "User"],
  ["where", "Expression", 'Such as body.total > 100 && headers["x-tenant"] == "acme"'],
];

const causes = [
  ["", "Failed or not"], ["any", "Any failure"], ["rejected", "Rejected"], ["delivery_limit", "Delivered too often"],
  ["expired", "Expired"], ["maxlen", "Queue was full"], ["damaged", "Damaged"],
];

/** @param {Params} params @param {"one" | "any"} vhosts */
export function filterFields(params, vhosts) {
  const inputs = filters.map(([name, title, placeholder]) =>
    (name === "cause" ? select(title, name, params, causes) : input(title, name, params, { placeholder, wide: name === "search" || name === "where" })));
  return fields(inputs.slice(0, -1), vhostSelect(params, vhosts), inputs.at(-1));
}

/**
 * Converts a page's parameters to the API's filter.
 * @param {Params} params
 * @returns {Query}
 */
export function filterOf(params) {
  const lists = { type: params.type?.split(/[\s,]+/), message: params.message?.split(/[\s,#]+/) };
  return { ...Object.fromEntries(filters.map(([name]) => [name, params[name]])), vhost: params.vhost, ...lists };
}
