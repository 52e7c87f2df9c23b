// The dialogs that declare, pause, unpark, purge and delete a queue.
import { queryHistory, send } from "../api.js";
import { h } from "../dom.js";
import { pluralize } from "../format.js";
import { encode, navigate } from "../links.js";
import { may } from "../session.js";
import { aside, notice } from "./blocks.js";
import { changeButton, deletion, impactFacts, impactOf, removedMessages, requireNew } from "./change.js";
import { fields, input, select, textarea, vhostSelect } from "./form.js";
import { parseObject } from "./json.js";

/** @import { Task } from "../api.js" */
/** @import { Params, Query } from "../links.js" */
/** @import { Step } from "./confirm.js" */

/** @param {AbortSignal} page @param {Params} given */
export const declareButton = (page, given) => changeButton(page, "Declare a queue", "Declare a queue", () => ({
  content: fields(
    input("Name", "name", {}, { required: true }),
    vhostSelect(given, "one"),
    select("Type", "type", {}, [["", "The virtual host's default"], ["classic", "Classic"], ["quorum", "Quorum"], ["stream", "Stream"]]),
    select("After a restart", "durable", {}, [["true", "Kept (durable)"], ["", "Deleted"]]),
    textarea("Arguments, as a JSON object", "arguments", { rows: 3, placeholder: '{"x-dead-letter-exchange": "dead", "x-message-ttl": 60000}' })),
  verb: "Declare",
  async act(task, { vhost = "", name = "", type, durable, arguments: typed }) {
    const body = JSON.stringify({ durable: Boolean(durable), arguments: { "x-queue-type": type || undefined, ...parseObject("arguments", typed) } });
    await requireNew(task, ["queues", vhost, name], `The queue ${name}`);
    await send(task, "PUT", ["queues", vhost, name], body);
    navigate("queue", { vhost, name });
  },
}));

/** @param {Task} task @param {string} verb @param {Query} filter @param {Query} more */
const operate = (task, verb, filter, more = {}) => queryHistory(task, "operations", { verb, filter: encode(filter).toString(), ...more });

/** @param {AbortSignal} page @param {Api.Queue} q */
export function pauseButton(page, { vhost, name: queue, paused }) {
  const verb = paused ? "Resume" : "Pause";
  return changeButton(page, verb, `${verb} deliveries from ${queue}`, () => ({
    content: paused ? h("p", {}, "Its consumers get its Ready messages again.") : [
      h("p", {}, "No consumer gets a message until the queue is resumed, even after a restart. Publishing, acks and expiry go on."),
      input("Reason, for the log", "reason", {}),
    ],
    verb,
    async act(task, { reason }) {
      await operate(task, verb.toLowerCase(), { vhost, queue }, { reason });
    },
  }));
}

/** @param {AbortSignal} page @param {string} vhost @param {string} queue */
export const unparkButton = (page, vhost, queue) => changeButton(page, "Unpark", `Unpark the messages of ${queue}`, () => ({
  content: h("p", {}, "Its parked messages return to their old positions, and its consumers get them again."),
  verb: "Unpark",
  async act(task) {
    await operate(task, "unpark", { vhost, queue });
  },
}));

/** @param {string} vhost */
const canUndo = (vhost) => ["replay", "payloads"].every((power) => may(power, vhost));

/** @param {AbortSignal} page @param {string} vhost @param {string} name */
export const purgeButton = (page, vhost, name) => changeButton(page, "Purge", `Purge ${name}`, async (task) => {
  const path = ["queues", vhost, name, "contents"];
  const impact = await impactOf(task, path);
  if (removedMessages(impact) === 0) return { content: h("p", {}, "It has no message that a purge would remove.") };
  return {
    content: [
      h("p", {}, `This removes ${pluralize(removedMessages(impact), "message")}, and any that arrive until you press Purge.`),
      impactFacts(impact, "stay with their consumers"),
      aside(canUndo(vhost) ? "You can undo it for as long as history keeps them." : "You cannot undo it yourself: that needs the replay and payloads permissions."),
    ],
    verb: "Purge", destroys: true,
    act: async (task) => purged(/** @type {Api.Purged} */ (await send(task, "DELETE", path, undefined, { report: "true" }))),
  };
});

/** @param {Api.Purged} report @returns {Step} */
function purged({ messages, undo }) {
  const done = notice("good", `Purged ${pluralize(messages, "message")}`, undo && `History keeps them, under record ${undo.since}.`);
  if (!undo || !canUndo(undo.vhost)) return { content: done };
  const { to, ...filter } = undo;
  return {
    content: [done, aside("Undo publishes a copy of each to the end of the queue.")],
    verb: "Undo", optional: true,
    async act(task) {
      const job = (await operate(task, "run-replay", filter, { to })).at(-1)?.job;
      const sent = job?.sent ?? 0;
      return { content: notice(sent === messages ? "good" : "warn", `Restored ${sent === messages ? "" : `only ${sent} of `}${pluralize(messages, "message")}`, job?.text) };
    },
  };
}

/** @param {AbortSignal} page @param {string} vhost @param {string} name */
export const deleteButton = (page, vhost, name) => changeButton(page, "Delete", `Delete the queue ${name}`, deletion(["queues", vhost, name], {
  verb: "Delete", unacked: "can still be acked, and are dropped if they are returned", done: () => navigate("queues", {}),
}));
