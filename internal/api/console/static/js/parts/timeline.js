// One message's events in order. What repeats, such as a retry loop, is folded into one row.
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { badge } from "./blocks.js";
import { timeTravelLink } from "./events.js";
import { narrate, toneOf } from "./narrate.js";

/** @import { Content } from "../dom.js" */
/** @import { Tone } from "./blocks.js" */

/** A loop has at least so many rounds, each of at most so many events. */
const [minRounds, maxPeriod] = [3, 12];

/** @param {Api.Event[]} events @param {number} start When the message was published. */
export function timeline(events, start) {
  const kinds = events.map((e) => `${e.type} ${e.queue}`);
  const rows = [];
  for (let i = 0; i < events.length; ) {
    const { period, rounds } = loopAt(kinds, i);
    const span = events.slice(i, (i += period * rounds));
    rows.push(rounds > 1 ? loopRow(span, rounds, start) : eventRow(span[0], start));
  }
  return h("ol", { class: "timeline" }, rows);
}

/** Finds the shortest sequence that repeats from position i on. @param {string[]} kinds @param {number} i */
function loopAt(kinds, i) {
  for (let period = 1; period <= maxPeriod; period++) {
    let end = i + period;
    while (end < kinds.length && kinds[end] === kinds[end - period]) end++;
    const rounds = Math.floor((end - i) / period);
    if (rounds >= minRounds) return { period, rounds };
  }
  return { period: 1, rounds: 1 };
}

/** @param {Api.Event} e @param {number} start @param {Tone} tone @param {string} label @param {Content} text @param {Content} last */
const cells = (e, start, tone, label, text, last) => [
  h("span", { class: "number faint" }, `+${duration(Date.parse(e.time) - start)}`),
  h("span", { class: "dot" }), h("span", {}, badge(tone, label)), h("p", {}, text), h("span", {}, last),
];

/** @param {Api.Event} e @param {number} start */
const eventRow = (e, start) => h("li", { class: `step ${toneOf(e)}` }, cells(e, start, toneOf(e), e.type, narrate(e), timeTravelLink(e)));

/** @param {Api.Event[]} events @param {number} rounds @param {number} start */
function loopRow(events, rounds, start) {
  const [first, last] = [events[0], events[events.length - 1]];
  const distinct = (/** @type {"queue" | "consumer"} */ field) => [...new Set(events.flatMap((e) => e[field] ?? []))];
  const [queues, consumers] = [distinct("queue"), distinct("consumer")];
  const text = [
    `${number(rounds)} times: ${events.slice(0, events.length / rounds).map((e) => e.type).join(", ")}`,
    queues.length > 0 && `, in ${queues.join(" and ")}`,
    consumers.length > 0 && `, with ${consumers.length > 3 ? `${number(consumers.length)} consumers` : consumers.join(", ")}`,
    `, over ${duration(Date.parse(last.time) - Date.parse(first.time))}`,
  ];
  const retried = events.some((e) => e.type === "deliver");
  const tone = retried ? "warn" : "plain";
  const loop = h("details", {}, h("summary", { class: `step ${tone}` },
    cells(first, start, tone, retried ? "retry loop" : "repeated", text, h("span", { class: "disclose" }, `${number(events.length)} events`))));
  loop.addEventListener("toggle", () => loop.append(h("ol", { class: "timeline" }, events.map((e) => eventRow(e, start)))), { once: true });
  return h("li", {}, loop);
}
