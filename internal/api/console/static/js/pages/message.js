// A message's events as a timeline. An id may match several messages, and replays add copies.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { action, link, messageLink, queueLink } from "../links.js";
import { badge, card, heading, notice } from "../parts/blocks.js";
import { timeTravelLink } from "../parts/events.js";
import { stateBadge } from "../parts/messages.js";
import { narrate, toneOf } from "../parts/narrate.js";
import { peekButton } from "../parts/peek.js";
import { load } from "../parts/region.js";

/** @import { Page } from "../links.js" */

const limit = 2000;

/** @type {Page} */
export const message = ({ message, message_id, correlation_id }, signal) => [
  heading(`Message ${message_id ?? correlation_id ?? `#${message ?? ""}`}`, "All that happened to it. Choose a time to see its queue at that moment."),
  load(signal, async (task) => {
    const items = await queryHistory(task, "trace", { message, message_id, correlation_id }, limit);
    const whole = items.length <= limit;
    const events = items.flatMap((item) => item.event ?? []);
    const copies = items.flatMap((item) => item.copy ?? []);
    const { message_id: id, vhost, record } = events[events.length - 1];
    return [
      !whole && notice("info", "This is only the beginning", "It has too many events for one page. ",
        link("Search the later events.", "search", { vhost, message_id: id, since: record })),
      [...new Set(events.map((e) => e.message ?? 0))].map((n) =>
        lifecycle(n, events.filter((e) => e.message === n), whole ? copies.filter((c) => c.message === n) : undefined)),
    ];
  }),
];

/** @param {number} message @param {Api.Event[]} events @param {Api.Copy[] | undefined} copies Where it is now, if that is known. */
function lifecycle(message, events, copies) {
  const [first] = events;
  const named = { message, message_id: first.message_id };
  return card("",
    h("div", { class: "row apart" },
      h("h2", {}, messageLink(named), first.copy_of !== undefined && `, a copy of #${first.copy_of}`),
      h("div", { class: "row" }, peekButton(named),
        action("Replay it", "replay", { vhost: first.vhost, type: "publish", since: message, until: message, to: first.queues?.[0] }))),
    h("ol", { class: "timeline" },
      events.map((e) => h("li", { class: toneOf(e) },
        h("span", { class: "number faint" }, `+${duration(Date.parse(e.time) - Date.parse(first.time))}`),
        h("span", { class: "dot" }), h("span", {}, badge(toneOf(e), e.type)), h("p", {}, narrate(e)), h("span", {}, timeTravelLink(e))))),
    copies && notice("plain", "Now", copies.length === 0 ? "It is in no queue." : copies.map(copyLocation)));
}

/** @param {Api.Copy} c */
function copyLocation(c) {
  return h("span", {}, "It is ", stateBadge(c), " in ", c.queue ? queueLink(c.vhost, c.queue) : `exchange ${c.exchange}`, c.consumer && `, held by ${c.consumer}`, ". ");
}
