// A flow's messages as a tree, beside bars on one time axis.
import { h } from "../dom.js";
import { duration, pluralize } from "../format.js";
import { exchangeLink, messageLink, queueLink } from "../links.js";
import { badge } from "./blocks.js";
import { explain, who } from "./narrate.js";

/** @import { Content } from "../dom.js" */
/** @import { Tone } from "./blocks.js" */
/** @typedef {(kind: string, from: number, to?: number) => HTMLElement} Bar Its times are in milliseconds. Without an end, it is open. */

/** A long chain is indented no further than this. */
const maxDepth = 10;

/** @type {Map<string, [Tone, string]>} */
const outcomes = new Map([
  ["ack", ["good", "acked"]], ["nack", ["warn", "nacked"]], ["reject", ["bad", "rejected"]], ["requeue", ["warn", "requeued"]],
  ["dead-letter", ["bad", "dead-lettered"]], ["drop", ["bad", "dropped"]], ["expire", ["bad", "expired"]], ["purge", ["bad", "purged"]],
  ["discard", ["bad", "discarded"]], ["park", ["bad", "parked"]], ["unpark", ["plain", "unparked"]], ["release", ["plain", "released"]],
  ["abandon", ["warn", "abandoned"]], ["ready", ["info", "still waiting"]], ["delay", ["info", "still delayed"]], ["unacked", ["other", "still unacked"]],
]);

/** @param {Api.FlowMessage} m */
function linkBadge({ link, parent }) {
  const text = new Map([
    ["copy", parent ? `copy of #${parent}` : "copy"], ["message_id", `correlation id names #${parent}`],
    ["trace_id", "same trace"], ["correlation_id", "same correlation id"], ["inferred", `inferred from #${parent}`],
  ]).get(link ?? "");
  return text && badge(link === "inferred" ? "warn" : "accent", text);
}

/** A service is best known by its connection's name. @param {Api.Client} c */
const service = (c) => h("span", { title: [c.consumer, who(c)].filter(Boolean).join(", ") }, c.connection_name ?? who(c));

/** A replay that takes a message off its queue has not lost it. @param {Api.FlowStep} s @returns {[Tone, string]} */
export const outcomeOf = (s) => (s.reason === "replayed" ? ["accent", "moved"] : (outcomes.get(s.outcome) ?? ["plain", s.outcome]));

/** Date.parse would drop the microseconds. @param {string} time */
const millis = (time) => Date.parse(time.replace(/\.\d+/, "")) + 1000 * Number(/\.\d+/.exec(time)?.[0] ?? 0);

/** The first and last moments of a flow, in milliseconds. @param {Api.FlowMessage[]} messages */
export function spanOf(messages) {
  const times = messages.flatMap((m) => [m.time, ...m.steps.map((s) => s.ended ?? s.delivered ?? s.since)]).map(millis);
  return [times.reduce((a, b) => Math.min(a, b)), times.reduce((a, b) => Math.max(a, b))];
}

/** @param {Api.FlowMessage[]} messages In the order of the tree. @param {(m: Api.FlowMessage) => boolean} isChosen */
export function waterfall(messages, isChosen) {
  const [first, last] = spanOf(messages);
  // A step that has not ended needs some room after the last event.
  const whole = Math.max(last - first, 0.4) * (messages.some((m) => m.steps.some((s) => !s.ended)) ? 1.1 : 1);
  /** @type {Bar} */
  const bar = (kind, from, to) => {
    const element = h("span", { class: `bar ${kind}${to === undefined ? " open" : ""}` });
    element.style.setProperty("--from", String((from - first) / whole));
    element.style.setProperty("--to", String(to === undefined ? 1 : (to - first) / whole));
    return element;
  };
  const key = { "published accent": "published", "waiting plain": "waiting", good: "handled", bad: "failed", "open info": "not over yet" };
  return [
    h("div", { class: "lane" },
      h("div", { class: "row key" }, Object.entries(key).map(([kind, text]) => h("span", {}, h("span", { class: `bar ${kind}` }), text))),
      h("div", { class: "axis", "aria-hidden": "true" }, [0, 0.5, 1].map((part) => h("span", {}, duration(part * whole))))),
    h("ol", { class: "waterfall", "aria-label": "Messages" }, messages.map((m) => {
      const item = h("li", { class: m.link === "inferred" && "inferred", "aria-level": m.depth + 1, "aria-current": isChosen(m) && "true" },
        lane("", published(m, first), bar("published accent", millis(m.time), millis(m.time))),
        m.steps.length === 0 && lane("step", badge("bad", m.rolled_back ? "rolled back" : "reached no queue")),
        m.steps.map((s, i) => [
          m.omitted_steps !== undefined && i === m.steps.length - 1 && lane("step faint", `… and ${pluralize(m.omitted_steps, "more step")}`),
          step(m, s, bar),
        ]));
      item.style.setProperty("--depth", String(Math.min(m.depth, maxDepth)));
      return item;
    })),
  ];
}

/** @param {string} kind @param {Content} text @param {...Content} bars */
const lane = (kind, text, ...bars) => h("div", { class: `lane ${kind}` }, h("p", {}, text), h("div", { class: "track", "aria-hidden": "true" }, ...bars));

/** @param {Api.FlowMessage} m @param {number} first */
function published(m, first) {
  return [
    h("strong", {}, messageLink(m)), " ", linkBadge(m), h("br"),
    h("span", { class: "faint" }, `+${duration(millis(m.time) - first)}: `, m.replay ? `the replay ${m.replay}` : service(m), " sent it to ",
      exchangeLink(m.vhost, m.exchange), m.routing_key && ` with the key ${m.routing_key}`),
  ];
}

/** @param {Api.FlowMessage} m @param {Api.FlowStep} s @param {Bar} bar */
function step(m, s, bar) {
  const [tone, outcome] = outcomeOf(s);
  const [since, ended] = [millis(s.since), s.ended ? millis(s.ended) : undefined];
  const handling = (s.handling_ns ?? 0) / 1e6;
  // The time in a consumer's buffer is waiting too.
  const begun = s.delivered && (ended === undefined ? millis(s.delivered) : ended - handling);
  const place = s.queue ? queueLink(m.vhost, s.queue) : s.exchange ? exchangeLink(m.vhost, s.exchange) : "direct reply";
  const text = [
    place, " ", badge(tone, outcome), s.reason && !["expired", "replayed", "requested"].includes(s.reason) && ` (${explain(s.reason)})`,
    (begun || ended !== undefined) && ` waited ${duration(Math.max(0, (begun || ended || since) - since))}`,
    Boolean(begun) && (ended === undefined ? ", now with " : `, handled in ${duration(handling)} by `), Boolean(begun) && service(s),
  ];
  if (begun) return lane("step", text.map((part) => part || false), bar("waiting plain", since, begun), bar(tone, begun, ended));
  return lane("step", text.map((part) => part || false), bar(ended === undefined ? tone : `waiting ${tone}`, since, ended));
}
