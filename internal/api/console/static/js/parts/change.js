// Buttons that change the broker. Each opens a dialog, and one that destroys says how much first.
import { get, isNotFound, send } from "../api.js";
import { button, h } from "../dom.js";
import { number, pluralize } from "../format.js";
import { currentRoute, navigate } from "../links.js";
import { facts } from "./blocks.js";
import { confirm } from "./confirm.js";

/** @import { Task } from "../api.js" */
/** @import { Content } from "../dom.js" */
/** @import { Step } from "./confirm.js" */

/**
 * Afterwards the page is opened again, unless the change has led to another.
 * @param {AbortSignal} page @param {string} text @param {string} title It names the whole target, since a refresh keeps a button whose title is the same.
 * @param {(task: Task) => Step | Promise<Step>} plan
 */
export function changeButton(page, text, title, plan) {
  return button(text, async () => {
    const from = location.hash;
    const { page: name, params } = currentRoute();
    if ((await confirm(page, title, plan)) && location.hash === from) navigate(name, params);
  }, { title });
}

/**
 * Fails if a path exists already, since a PUT would replace what is there, or do nothing.
 * @param {Task} task @param {string[]} path @param {string} what
 */
export async function requireNew(task, path, what) {
  try {
    await get(task, path, { columns: "name" });
  } catch (error) {
    if (isNotFound(error)) return;
    throw error;
  }
  throw new Error(`${what} exists already. Nothing was changed.`);
}

/** @param {Task} task @param {string[]} path That of the DELETE. */
export const impactOf = async (task, path) => /** @type {Api.Impact} */ (await get(task, ["impact", ...path]));

/** @param {Api.Impact} impact */
export const removedMessages = ({ ready, waiting, parked, delayed }) => ready + waiting + parked + delayed;

/** @param {Api.Impact} impact @param {string} unacked What becomes of unacked messages. */
export function impactFacts(impact, unacked) {
  const count = (/** @type {number} */ n) => n > 0 && number(n);
  return facts({
    "Ready messages removed": count(impact.ready), "Messages removed that wait to retry": count(impact.waiting),
    "Parked messages removed": count(impact.parked), "Delayed messages removed": count(impact.delayed),
    "Unacked messages": impact.unacked > 0 && `${number(impact.unacked)}, which ${unacked}`,
    "Queues deleted": count(impact.queues), "Exchanges deleted": count(impact.exchanges), "Bindings deleted": count(impact.bindings),
    "Consumers cancelled": count(impact.consumers), "Connections closed": count(impact.connections),
  });
}

/**
 * Plans the DELETE of a path.
 * @param {string[]} path @param {{ verb: string, unacked?: string, note?: Content, done?: () => void }} how
 * @returns {(task: Task) => Promise<Step>}
 */
export const deletion = (path, { verb, unacked = "return to their queues", note, done }) => async (task) => {
  const impact = await impactOf(task, path);
  const removed = removedMessages(impact);
  return {
    content: [h("p", {}, removed > 0 ? `This removes ${pluralize(removed, "message")}.` : "This removes no queued message."), impactFacts(impact, unacked), note],
    verb, destroys: true,
    async act(task) {
      await send(task, "DELETE", path);
      done?.();
    },
  };
};
