// Why a message did not reach a queue.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { pairs, pluralize } from "../format.js";
import { action, exchangeLink, messageLink, navigate, queueLink } from "../links.js";
import { aside, badge, card, facts, heading, notice, time } from "../parts/blocks.js";
import { fields, form, input, submit } from "../parts/form.js";
import { load } from "../parts/region.js";
import { table } from "../parts/table.js";

/** @import { Page } from "../links.js" */

const titles = new Map(Object.entries({
  reached: "It did reach the queue", rolled_back: "Its transaction was rolled back", refused: "The queue was full", duplicate: "It was a duplicate",
  cycle: "It was in a dead-letter cycle", delayed: "It was delayed", queue_deleted: "The queue had been deleted",
  queue_declared_later: "The queue did not exist yet", binding_removed: "A binding had been removed", binding_added_later: "A binding came too late",
  no_exchange: "The exchange did not exist", no_match: "No binding matched", sent_elsewhere: "It was addressed to another queue",
  not_bound: "The queue was not bound to that exchange", dropped: "It was not dead-lettered", copy_reached: "A copy arrived", unknown: "History cannot tell",
}));

/** @type {Page} */
export function whynot({ message, message_id, queue }, signal) {
  const byID = message_id !== undefined;
  /** A number, with or without its #, is a message's number, unless the link gave it as an id. @param {string} text */
  const selector = (text) => (/^#?\d+$/.test(text) && text !== message_id ? { message: text.replace("#", "") } : { message_id: text });
  const named = byID ? message_id : message && `#${message}`;
  return [
    heading("Why not?", "Why a message did not reach a queue, by the bindings as they were."),
    form({ class: "card" }, (values) => navigate("whynot", { ...selector(values.message ?? ""), queue: values.queue }),
      fields(
        input("Message", "message", { message: named }, { required: true, placeholder: "#17, or a message id" }),
        input("Expected in queue", "queue", { queue }, { required: true })),
      submit("Explain")),
    named && queue && load(signal, async (task) => (await queryHistory(task, "why-not", { ...(byID ? { message_id } : { message }), queue })).map(answer)),
  ];
}

/** @param {Api.WhyNot} a */
function answer(a) {
  const reached = a.verdict === "reached";
  return [
    card("",
      h("h2", {}, messageLink(a), reached ? " reached " : " did not reach ", queueLink(a.vhost, a.queue)),
      a.findings.map((f, i) => notice(reached ? "good" : i === 0 ? "bad" : "plain", titles.get(f.verdict) ?? f.verdict,
        f.text, " ", h("span", { class: "faint" }, time(f.time))))),
    a.routings.map((r) => routing(a.vhost, r)),
  ];
}

/** @param {string} vhost @param {Api.Routing} r */
function routing(vhost, r) {
  /** @param {string[]} names @param {(vhost: string, name: string) => HTMLElement} link */
  const list = (names, link) => names.map((name, i) => [i > 0 && ", ", link(vhost, name)]);
  const title = r.type === "publish" ? "When it was published" : r.type === "release" ? "When its delay ended" : `When it was dead-lettered from ${r.from}`;
  return card(title,
    facts({
      Time: time(r.time), Exchange: exchangeLink(vhost, r.exchange), "Routing key": h("code", {}, r.routing_key || "(empty)"),
      "Went on through": r.exchanges.length > 1 && list(r.exchanges.slice(1), exchangeLink),
      "Taken by": r.queues.length > 0 ? list(r.queues, queueLink) : "no queue",
    }),
    table([
      { title: "Then", cell: state },
      { title: "From", cell: (b) => exchangeLink(vhost, b.source) },
      { title: "To", cell: (b) => (b.destination_type === "queue" ? queueLink : exchangeLink)(vhost, b.destination) },
      { title: "Binding", cell: (b) => (b.alternate ? "alternate exchange" : h("code", {}, [b.routing_key, pairs(b.arguments)].filter(Boolean).join(" "))) },
      { title: "Why", cell: why },
    ], r.bindings, "No binding led to the queue."),
    r.omitted_bindings !== undefined && aside(`And ${pluralize(r.omitted_bindings, "more binding")}.`),
    h("div", { class: "row" }, action("The topology then", "topology", { vhost, at: r.record, since: r.record })));
}

/** @param {Api.PastBinding} b */
function state(b) {
  if (b.change) return b.state === "removed" ? badge("bad", "removed") : badge("warn", "not yet added");
  if (b.matches) return b.source_reached ? badge("good", "matched") : badge("plain", "not reached");
  return b.nearest ? badge("warn", "nearest") : badge("plain", "no match");
}

/** @param {Api.PastBinding} b */
function why(b) {
  if (b.change) return [`It would have matched. It was ${b.state === "removed" ? "removed" : "added"} at `, time(b.change.time), "."];
  if (b.matches) return !b.source_reached && "It would match, but the message did not come to this exchange.";
  return `${b.difference?.charAt(0).toUpperCase()}${b.difference?.slice(1)}.`;
}
