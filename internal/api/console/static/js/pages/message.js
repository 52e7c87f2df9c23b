// A message's events as a timeline. An id may match several messages, and replays add copies.
import { isNotFound, streamHistory } from "../api.js";
import { button, h } from "../dom.js";
import { number } from "../format.js";
import { action, href, link, messageLink, navigate, queueLink } from "../links.js";
import { card, heading, notice, pager } from "../parts/blocks.js";
import { discard } from "../parts/discard.js";
import { holderOf, stateBadge } from "../parts/messages.js";
import { peekButton } from "../parts/peek.js";
import { failure, load } from "../parts/region.js";
import { timeline } from "../parts/timeline.js";
import { may } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Query } from "../links.js" */

const limit = 2000;

/**
 * The parameter "skip" counts the events on earlier pages.
 * @type {Page}
 */
export function message({ message, message_id, correlation_id, skip: skipText }, signal) {
  const selector = { message, message_id, correlation_id };
  const skip = Math.max(0, Math.floor(Number(skipText)) || 0);
  const id = message_id ?? correlation_id;

  /** @param {Api.Copy} c */
  const discardButton = (c) => c.state !== "unacked" && c.state !== "dying" && may("discard", c.vhost) && button("Discard", async () => {
    const attempted = await discard(signal, { vhost: c.vhost, queue: c.queue, exchange: c.queue ? undefined : c.exchange, message: c.message });
    if (attempted && !signal.aborted) navigate("message", { ...selector, skip: skipText });
  }, { "aria-label": `Discard #${c.message} from ${c.queue ?? c.exchange}` });

  /** @param {Task} task */
  async function lifecycles(task) {
    const { firsts, events, copies, more } = await trace(task, selector, skip);
    const pages = () => pager(`Events ${number(skip + 1)} to ${number(skip + events.length)}`, {
      "Earlier events": skip > 0 && href("message", { ...selector, skip: skip > limit ? skip - limit : undefined }),
      "Later events": more && href("message", { ...selector, skip: skip + limit }),
    });
    return [pages(), [...firsts].map(([n, first]) => {
      const [own, held] = [events.filter((e) => e.message === n), copies.filter((c) => c.message === n)];
      return own.length > 0 && card("", title(first, held), timeline(own, Date.parse(first.time)),
        !more && held.length === 0 && notice("plain", "Now", "It is in no queue."),
        held.map((c) => h("div", { class: "row apart notice plain" }, whereabouts(c), discardButton(c))));
    }), more && pages()];
  }

  return [
    heading(`Message ${id ?? `#${message ?? ""}`}`, "All that happened to it. Choose a time to see its queue at that moment.",
      id && action("Search for this id", "search", { search: id, type: "publish" })),
    load(signal, (task) => lifecycles(task).catch((/** @type {unknown} */ error) => {
      if (!id || !isNotFound(error)) throw error;
      return [failure(error), h("p", {}, link("Look for it in headers and bodies.", "search", { search: id, type: "publish" }))];
    })),
  ];
}

/**
 * Reads one page of a trace, and each message's first event, which may be on an earlier page.
 * @param {Task} task @param {Query} selector @param {number} skip
 */
async function trace(task, selector, skip) {
  const page = { firsts: /** @type {Map<number, Api.Event>} */ (new Map()), events: /** @type {Api.Event[]} */ ([]), copies: /** @type {Api.Copy[]} */ ([]), more: false };
  for await (const batch of streamHistory(task, "trace", selector)) {
    for (const { event, copy } of batch) {
      if (copy) page.copies.push(copy);
      if (!event) continue;
      if (page.events.length === limit) return { ...page, more: true };
      if (!page.firsts.has(event.message ?? 0)) page.firsts.set(event.message ?? 0, event);
      if (skip-- <= 0) page.events.push(event);
    }
  }
  return page;
}

/** @param {Api.Event} first @param {Api.Copy[]} held */
function title(first, held) {
  const { message = 0, message_id, vhost = "", copy_of: original } = first;
  return h("div", { class: "row apart" },
    h("h2", {}, messageLink(first), original !== undefined && `, ${first.edited ? "an edited" : "a"} copy of #${original}`),
    h("div", { class: "row" }, peekButton({ message, message_id }),
      action("Flow", "flow", { message }), action("Why not…", "whynot", { message }),
      may("edit", vhost) && action("Edit and resend", "edit", { message, vhost, queue: held.length === 1 ? held[0].queue : undefined }),
      action("Replay it", "replay", { vhost, message })));
}

/** @param {Api.Copy} c */
function whereabouts(c) {
  const holder = holderOf(c);
  return h("p", {}, h("strong", {}, "Now"), "It is ", stateBadge(c), " in ", c.queue ? queueLink(c.vhost, c.queue) : `exchange ${c.exchange}`,
    holder && `, held by ${holder}`, ".");
}
