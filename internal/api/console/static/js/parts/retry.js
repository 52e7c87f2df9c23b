// Sends a queue's failed messages back to where they failed.
import { h } from "../dom.js";
import { pluralize } from "../format.js";
import { link } from "../links.js";
import { may } from "../session.js";
import { confirm } from "./confirm.js";
import { nothingLeft, planDetails, planReplay } from "./plan.js";
import { failure } from "./region.js";

/** @import { Query } from "../links.js" */

/**
 * Shows the plan in a dialog. The promise resolves with the replay's name, if one has begun.
 * @param {AbortSignal} page @param {{ vhost: string, queue: string, filter: Query }} which
 */
export async function retryDialog(page, { vhost, queue, filter }) {
  /** @type {string | undefined} */
  let name;
  // The queue where they failed may be gone, or may still be the wrong place for them.
  const elsewhere = may("discard", vhost) && h("p", {}, link("Move them to another queue instead.", "replay", { ...filter, vhost, target: "queue", remove_from: queue }));
  await confirm(page, `Retry messages in ${queue}`, async (task) => {
    const planned = await planReplay(task, { ...filter, vhost }, { back_from: queue }).catch(failure);
    if (planned instanceof Node) return { content: [planned, elsewhere] };
    const { plan, start } = planned;
    const content = [planDetails(plan), elsewhere];
    if (plan.selected === 0) return { content };
    return {
      content,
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
