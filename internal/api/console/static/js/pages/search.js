import { get, queryHistory, streamHistory } from "../api.js";
import { h } from "../dom.js";
import { pluralize } from "../format.js";
import { action, encode, href, link, navigate, replaceAddress } from "../links.js";
import { endOf, pin } from "../moments.js";
import { aside, card, empty, heading, notice, pager } from "../parts/blocks.js";
import { eventTable, filterFields, filterOf } from "../parts/events.js";
import { form, submit } from "../parts/form.js";
import { isMove } from "../parts/narrate.js";
import { load } from "../parts/region.js";
import { isAdministrator, may, vhosts } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params, Query } from "../links.js" */

const limit = 200;

const losses = "purge, drop, expire, discard";

/**
 * Besides the filter, the parameters are "as_of", the record at which a search without "until" ends; "after", the event that this
 * page follows; and "lost", which leaves out the messages that went on to another queue.
 * @type {Page}
 */
export function search(given, signal) {
  /** @type {Params} */
  const params = { ...given, since: pin(given.since), until: pin(given.until) };
  return [
    heading("Search", "Find the events that match all that you fill in. Times are in your browser's zone."),
    form({ class: "card" }, (values) => navigate("search", { ...values, lost: values.type === losses ? params.lost : undefined }),
      filterFields(params, "any"), submit("Search")),
    encode(filterOf(params)).size > 0 ? load(signal, (task) => results(task, params)) : empty(
      "Fill in a field, or see the last hour's ", link("failed deliveries", "search", { type: "nack, reject, dead-letter", since: "1h" }),
      " or ", link("lost messages", "search", { type: losses, since: "1h", lost: "true" }), "."),
  ];
}

/** @param {Task} task @param {Params} params */
async function results(task, params) {
  if (!params.until) params.as_of ||= String((await queryHistory(task, "state", {}))[0].record);
  replaceAddress("search", params);
  const { as_of: asOf, after, lost, ...typed } = params;
  const selections = await selectionsOf(task, { ...typed, until: params.until || asOf });
  const idsOnly = selections.filter((s) => params.search && !s.search).map((s) => s.vhost);
  const caveat = idsOnly.length > 0 && notice("info", "Only whole ids were searched",
    `Searching headers and bodies needs the payloads permission, which you lack in ${idsOnly.join(", ")}.`);

  /** @type {Api.Event[]} */
  let found = [];
  let moved = false;
  for (const selection of selections) {
    let count = 0;
    const query = { ...filterOf(selection), after };
    for await (const wanted of lost ? lostEvents(task, query, () => (moved = true)) : streamHistory(task, "events", query)) {
      found = [...found, ...wanted].sort((a, b) => a.record - b.record).slice(0, limit + 1);
      if ((count += wanted.length) > limit) break;
      if (found.length > 0) task.showSoFar?.([caveat, card("", summary(`${pluralize(found.length, "event")} so far`), eventTable(found, ""))]);
    }
  }
  const [events, more] = [found.slice(0, limit), found.length > limit];
  const exact = moved ? { message: [...new Set(events.map((e) => e.message))].join() } : {};
  return [caveat, card("",
    events.length > 0 && summary(pluralize(events.length, "event") + (more ? ", and there are more" : ""),
      replayLinks(selections.map((s) => ({ ...s, ...exact })), events, more || Boolean(after))),
    eventTable(events, params.search && !caveat ? "No event matches." : "No event matches. Names and ids must match exactly."),
    pager("", { "First events": Boolean(after) && href("search", { ...params, after: undefined }), "Later events": more && href("search", { ...params, after: cursor(events, after) }) }),
    asOf && !params.until && aside(`This search ends at record ${asOf}, so its link will show the same events later. `,
      link("Search up to now.", "search", { ...params, as_of: undefined })))];
}

/**
 * Leaves out the messages that a replay moved, and those that were dead-lettered into a queue in the same instant.
 * @param {Task} task @param {Query} query @param {() => void} onLeftOut
 */
async function* lostEvents(task, query, onLeftOut) {
  /** The losses of the latest instant, by message and queue. @type {Map<string, Api.Event>} */
  const pending = new Map();
  let instant = "";
  for await (const batch of streamHistory(task, "events", { ...query, type: [...losses.split(", "), "dead-letter"] })) {
    const settled = [];
    for (const e of batch) {
      if (e.time !== instant) {
        settled.push([...pending.values()]);
        pending.clear();
        instant = e.time;
      }
      const key = `${e.message} ${e.queue}`;
      if (e.type !== "dead-letter" && !isMove(e)) pending.set(key, e);
      else if (isMove(e) || (e.queues?.length && pending.delete(key))) onLeftOut();
    }
    yield settled.flat();
  }
  yield [...pending.values()];
}

/** @param {string} title @param {Node[]} actions */
const summary = (title, actions = []) => h("div", { class: "row apart" }, h("h2", {}, title), h("div", { class: "row" }, actions));

/**
 * The broker searches payloads in one virtual host at a time, unless nothing is hidden from the user.
 * @param {Task} task @param {Params} filter
 * @returns {Promise<Params[]>}
 */
async function selectionsOf(task, filter) {
  if (!filter.search && !filter.where) return [filter];
  const names = filter.vhost ? [filter.vhost] : vhosts().filter((vhost) => may("history", vhost) && (!filter.where || may("payloads", vhost)));
  if (names.length === 0) return [filter];
  if (names.length > 1 && isAdministrator()) {
    const all = /** @type {{ name: string }[]} */ (await get(task, ["vhosts"], { columns: "name" }));
    if (all.every(({ name }) => may("history", name) && may("payloads", name))) return [filter];
  }
  /** @type {Params[]} */
  const selections = [];
  for (const vhost of names) selections.push(may("payloads", vhost) || !filter.search ? { ...filter, vhost } : await byId(task, { ...filter, vhost }));
  return selections;
}

/**
 * Takes the text as a message id, or as a correlation id if no such message has an event that matches.
 * @param {Task} task @param {Params} params
 */
async function byId(task, { search: text, ...filter }) {
  if (filter.message_id && filter.correlation_id) return filter;
  const [asMessageId, asCorrelationId] = [{ ...filter, message_id: text }, { ...filter, correlation_id: text }];
  if (filter.message_id) return asCorrelationId;
  return filter.correlation_id || (await queryHistory(task, "events", filterOf(asMessageId), 0)).length > 0 ? asMessageId : asCorrelationId;
}

/**
 * A replay works in one virtual host, so there is a link for each that has, or on another page may have, a message.
 * @param {Params[]} selections @param {Api.Event[]} events @param {boolean} partial
 */
function replayLinks(selections, events, partial) {
  const shown = [...new Set(events.flatMap((e) => (e.message && e.vhost) || []))];
  if (shown.length === 0) return [];
  const links = selections.flatMap((s) => (s.vhost ? [s.vhost] : [...new Set([...shown, ...vhosts()])]).map((vhost) => ({ ...s, vhost, until: endOf(s.until) })))
    .filter(({ vhost }) => partial || shown.includes(vhost));
  // With many, the replay's own page asks for the virtual host.
  if (links.length > 4 && selections.length === 1) return [action("Replay this selection", "replay", { ...links[0], vhost: undefined })];
  return links.map((query) => action(links.length === 1 ? "Replay this selection" : `Replay those in ${query.vhost}`, "replay", query));
}

/**
 * A record may have more events than a page holds, so the cursor also counts those of its last record that have been shown.
 * @param {Api.Event[]} events @param {string} after
 */
function cursor(events, after = "") {
  const { record } = events[events.length - 1];
  const [earlierRecord, earlierCount] = after.split(".").map(Number);
  return `${record}.${events.filter((e) => e.record === record).length + (earlierRecord === record ? earlierCount : 0)}`;
}
