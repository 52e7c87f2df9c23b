// Sends a queue's failed messages back to where they failed.
import { pluralize } from "../format.js";
import { confirm } from "./confirm.js";
import { nothingLeft, planDetails, planReplay } from "./plan.js";

/** @import { Query } from "../links.js" */

/**
 * Shows the plan in a dialog. The promise resolves with the replay's name, if one has begun.
 * @param {AbortSignal} page @param {{ vhost: string, queue: string, filter: Query | string }} which The filter may be URL-encoded.
 */
export async function retryDialog(page, { vhost, queue, filter }) {
  /** @type {string | undefined} */
  let name;
  await confirm(page, `Retry messages in ${queue}`, async (task) => {
    const { plan, start } = await planReplay(task, { ...(typeof filter === "string" ? decode(filter) : filter), vhost }, { back_from: queue });
    if (plan.selected === 0) return { content: planDetails(plan) };
    return {
      content: planDetails(plan),
      verb: `Retry ${pluralize(plan.selected, "message")}`,
      act: async (task) => {
        ({ name } = await start(task));
        return name ? undefined : { content: nothingLeft() };
      },
    };
  });
  return name;
}

/** The inverse of encode. @param {string} encoded @returns {Query} */
export function decode(encoded) {
  const values = new URLSearchParams(encoded);
  return Object.fromEntries([...values.keys()].map((name) => [name, values.getAll(name)]));
}
