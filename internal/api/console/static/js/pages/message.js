// A message's life as a timeline. An id may stand for several messages, and replays add copies.
import { ask } from "../api.js";
import { h } from "../dom.js";
import { span } from "../format.js";
import { action, link, messageLink, queueLink } from "../links.js";
import { badge, card, heading, notice } from "../parts/blocks.js";
import { momentLink } from "../parts/events.js";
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
    const items = await ask(task, "trace", { message, message_id, correlation_id }, limit);
    const whole = items.length <= limit;
    const events = items.flatMap((item) => item.event ?? []);
    const copies = items.flatMap((item) => item.copy ?? []);
    const { message_id: id, vhost, record } = events[events.length - 1];
    return [
      !whole && notice("info", "This is only the beginning", "Its life is too long for one page. ",
        link("Search the later events.", "search", { vhost, message_id: id, since: record })),
      [...new Set(events.map((e) => e.message ?? 0))].map((n) =>
        life(n, events.filter((e) => e.message === n), whole ? copies.filter((c) => c.message === n) : undefined)),
    ];
  }),
];

/** @param {number} message @param {Api.Event[]} events @param {Api.Copy[] | undefined} copies Where it is now, if that is known. */
function life(message, events, copies) {
  const [first] = events;
  const named = { message, message_id: first.message_id };
  return card("",
    h("div", { class: "row apart" },
      h("h2", {}, messageLink(named), first.copy_of !== undefined && `, a copy of #${first.copy_of}`),
      h("div", { class: "row" }, peekButton(named),
        action("Replay it", "replay", { vhost: first.vhost, type: "publish", since: message, until: message, to: first.queues?.[0] }))),
    h("ol", { class: "timeline" },
      events.map((e) => h("li", { class: toneOf(e) },
        h("span", { class: "number faint" }, `+${span(Date.parse(e.time) - Date.parse(first.time))}`),
        h("span", { class: "dot" }), h("span", {}, badge(toneOf(e), e.type)), h("p", {}, narrate(e)), h("span", {}, momentLink(e))))),
    copies && notice("plain", "Now", copies.length === 0 ? "It is in no queue." : copies.map(whereabouts)));
}

/** @param {Api.Copy} c */
function whereabouts(c) {
  return h("span", {}, "It is ", stateBadge(c), " in ", c.queue ? queueLink(c.vhost, c.queue) : `exchange ${c.exchange}`, c.consumer && `, held by ${c.consumer}`, ". ");
}
