// Puts events into words.
import { bytes, moment, pairs, span } from "../format.js";
import { link, queueLink } from "../links.js";

/** @import { Content } from "../dom.js" */
/** @import { Tone } from "./blocks.js" */

/** @type {[Tone, string[]][]} */
const tones = [
  ["accent", ["publish", "release", "replay-send", "replay-start", "replay-end"]],
  ["info", ["deliver"]],
  ["good", ["ack"]],
  ["warn", ["nack", "reject", "requeue", "retry", "unpark", "return", "delay", "abandon", "replay-skip"]],
  ["bad", ["dead-letter", "park", "drop", "expire", "purge", "erase", "queue-purge", "queue-delete", "recovery", "lost"]],
];

const reasons = new Map([
  ["maxlen", "the queue was full"],
  ["delivery_limit", "delivered too often"],
  ["duplicate", "it was a duplicate"],
  ["cycle", "dead-lettered in a circle"],
  ["transient", "it was transient, and the broker restarted"],
  ["crash", "the broker crashed"],
  ["shutdown", "the broker stopped"],
  ["replayed", "a replay moved it back"],
]);

/** These have a place of their own wherever an event is shown, or say little to people. */
const unsaid = ["record", "time", "type", "message", "message_id", "vhost", "queue", "user", "address", "connection", "connection_name", "channel", "operator"];

/** @param {Api.Event} e @returns {Tone} */
export const toneOf = (e) => (e.refused ? "bad" : (tones.find(([, types]) => types.includes(e.type))?.[0] ?? "plain"));

/** @param {Api.Client & { operator?: string }} c */
export function who(c) {
  if (c.operator) return `operator ${c.operator}`;
  if (!c.user) return "a client that history no longer names";
  return `${c.user} at ${c.address}${c.connection_name ? ` as ${c.connection_name}` : ""}`;
}

/** @param {Api.Event} e @returns {Content} */
export function narrate(e) {
  const queue = e.queue ? queueLink(e.vhost, e.queue) : undefined;
  const exchange = e.exchange ? `exchange ${e.exchange}` : "the default exchange";
  const route = `${exchange}${e.routing_key ? ` with key ${e.routing_key}` : ""}`;
  const routed = e.queues?.length ? e.queues.flatMap((name, i) => [i ? ", " : " → ", queueLink(e.vhost, name)]) : " → no queue";
  const buffered = e.buffered_ns ? ` (${span(e.buffered_ns / 1e6)} in its buffer, ${span((e.handling_ns ?? 0) / 1e6)} handling)` : "";
  const holder = (e.consumer ?? "basic.get") + (e.held_ns ? ` after ${span(e.held_ns / 1e6)}${buffered}` : "");
  const why = reasons.get(e.reason ?? "") ?? e.reason?.replaceAll("_", " ");
  switch (e.type) {
    case "publish":
      return [
        e.copy_of ? ["Copied from ", link(`#${e.copy_of}`, "message", { message: e.copy_of }), ` by replay ${e.name}`] : `By ${who(e)}`,
        `, ${bytes(e.size ?? 0)}, to ${route}`, e.rolled_back ? "; its transaction was rolled back" : routed,
      ];
    case "confirm":
      return e.refused ? "Refused: the publisher got a nack" : "Confirmed to the publisher";
    case "return":
      return "Returned to the publisher, as it was mandatory and had no route";
    case "deliver":
      return [queue ? ["From ", queue] : "As a direct reply", ` to ${holder} (${who(e)})`, e.attempts ? `, attempt ${e.attempts + 1}` : ""];
    case "ack":
      return e.auto ? "Automatically, on delivery" : `By ${holder}`;
    case "nack":
    case "reject":
      return `By ${holder}, ${e.requeue ? "" : "not "}to be requeued`;
    case "requeue":
      return ["Back in ", queue, e.until && `, to be retried at ${moment(e.until)}`, e.reason !== "nack" && e.reason !== "reject" && `, from ${holder}: ${why}`];
    case "retry":
      return ["Ready again in ", queue];
    case "park":
      if (e.reason === "damaged") return ["In ", queue || exchange, ": its payload is damaged, and was not sent"];
      return ["In ", queue, ": delivered too often", ["no_route", "maxlen"].includes(e.reason ?? "") && `, and no dead-letter queue took it (${why})`];
    case "unpark":
      if (e.reason === "repaired") return ["Back in ", queue || exchange, ": its payload is sound again"];
      return ["Ready again in ", queue, `, by ${who(e)}`];
    case "delay":
      return `Held back by ${exchange} until ${moment(e.until ?? e.time)}`;
    case "release":
      return [`By ${exchange}`, routed];
    case "expire":
      return ["Its time to live ended in ", queue];
    case "dead-letter":
      return ["From ", queue, ` (${why}) to ${route}`, routed];
    case "drop":
      return ["By ", queue ?? exchange, `: ${why}`];
    case "purge":
      return ["From ", queue, ` by ${who(e)}`];
    case "erase":
      return "Its properties and body are destroyed";
    case "read":
      if (e.message) return `Shown to ${who(e)}`;
  }
  const rest = pairs(Object.fromEntries(Object.entries(e).filter(([name]) => !unsaid.includes(name))));
  return [queue, (e.user ?? e.operator) && `${queue ? ", by" : "By"} ${who(e)}`, rest && (queue || e.user || e.operator) && ": ", rest];
}
