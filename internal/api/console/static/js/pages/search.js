import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { pluralize } from "../format.js";
import { action, encode, link, navigate } from "../links.js";
import { aside, card, empty, heading } from "../parts/blocks.js";
import { eventTable, filterFields, filterOf } from "../parts/events.js";
import { form, submit } from "../parts/form.js";
import { load } from "../parts/region.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params } from "../links.js" */

const limit = 200;

/** @type {Page} */
export const search = (params, signal) => [
  heading("Search", "Find the events that match all that you fill in. Times are in your browser's zone."),
  form({ class: "card" }, (values) => navigate("search", values), filterFields(params, "any"), submit("Search")),
  encode(filterOf(params)).size > 0 ? load(signal, (task) => results(task, params)) : empty(
    "Fill in a field, or see the last hour's ", link("failed deliveries", "search", { type: "nack, reject, dead-letter", since: "1h" }),
    " or ", link("lost messages", "search", { type: "purge, drop, expire", since: "1h" }), "."),
];

/**
 * The parameter "from" is the record at which this page starts. It is not part of the filter.
 * @param {Task} task @param {Params} params
 */
async function results(task, { from, ...params }) {
  const found = await queryHistory(task, "events", filterOf({ ...params, since: from ?? params.since }), limit);
  const next = found.at(limit)?.record;
  // A page ends between two records, unless one record's events fill it.
  const overflows = next !== undefined && next === found[0].record;
  const events = overflows ? found.slice(0, limit) : found.filter((e) => e.record !== next);
  const first = events.find((e) => e.message);
  return card("",
    events.length > 0 && h("div", { class: "row apart" },
      h("h2", {}, pluralize(events.length, "event"), next !== undefined && ", and there are more"),
      first && action("Replay this selection", "replay", { ...params, vhost: params.vhost ?? first.vhost, to: params.queue })),
    eventTable(events, "No event matches. Names and ids must match exactly."),
    overflows && aside(`Record ${next} has more events than a page holds. Narrow the search to see the rest.`),
    next !== undefined && h("div", { class: "row" }, action("Later events", "search", { ...params, from: overflows ? next + 1 : next })));
}
