// Discards the messages that match a filter, once the user has seen how many they are.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { number, pluralize } from "../format.js";
import { encode, link, messageName } from "../links.js";
import { aside, notice } from "./blocks.js";
import { confirm } from "./confirm.js";
import { input } from "./form.js";

/** @import { Task } from "../api.js" */
/** @import { Query } from "../links.js" */

/**
 * The filter names a virtual host, and a queue or a delayed-message exchange. With nothing else it selects all that is there.
 * @param {AbortSignal} page @param {Query} filter
 * @returns {Promise<boolean>} Whether anything was attempted.
 */
export function discard(page, filter) {
  const encoded = encode(filter);
  const narrowed = [...encoded.keys()].some((name) => !["vhost", filter.queue ? "queue" : "exchange"].includes(name));
  const request = { filter: encoded.toString(), all: narrowed ? undefined : "true" };
  return confirm(page, "Discard", async (task) => {
    const plan = await operate(task, { ...request, verb: "plan-discard" });
    const messages = pluralize(plan.selected, "message");
    const held = plan.unacked > 0 && notice("warn", "", `Consumers hold ${pluralize(plan.unacked, "matching message")}, which cannot be discarded.`);
    if (plan.selected === 0) return { content: [h("p", {}, `There is nothing to discard from ${placeOf(plan)}.`), held] };
    const first = plan.first ?? [];
    return {
      content: [
        h("p", {}, h("strong", {}, messages), ` would be taken out of ${placeOf(plan)}. History keeps ${plan.selected === 1 ? "it" : "them"}, so a replay can undo this.`),
        aside(first.map(messageName).join(", "), plan.selected > first.length && ` and ${number(plan.selected - first.length)} more`),
        held, input("Reason, for the log", "reason", {}, { placeholder: "Optional" }),
      ],
      verb: `Discard ${messages}`,
      destroys: true,
      act: async (task, { reason }) => ({ content: outcome(await operate(task, { ...request, verb: "discard", as_of: plan.as_of, reason })) }),
    };
  });
}

/**
 * A discard that left some messages sends its report and then an error. The report says all that the error does, so reading stops there.
 * @param {Task} task @param {Query} request
 */
async function operate(task, request) {
  const [{ discard: report }] = /** @type {{ discard: Api.Discard }[]} */ (await queryHistory(task, "operations", request, 0));
  return report;
}

/** @param {Api.Discard} report */
const placeOf = (report) => (report.queue ? `the queue ${report.queue}` : `the exchange ${report.exchange}`);

/** @param {Api.Discard} report */
function outcome(report) {
  const left = [
    report.unacked > 0 && `Consumers hold ${number(report.unacked)}. `,
    report.moved > 0 && `${number(report.moved)} had been delivered or had gone by then. `,
    Boolean(report.unread) && "Some bodies could not be read, and were left. ",
  ];
  const { to_original_exchange: delayed, ...undo } = report.undo ?? {};
  return notice(left.some(Boolean) ? "warn" : "good", `Discarded ${pluralize(report.discarded, "message")}`, left,
    report.undo && link("Undo it with a replay.", "replay", { ...undo, target: delayed ? "original_exchange" : "queue" }));
}
