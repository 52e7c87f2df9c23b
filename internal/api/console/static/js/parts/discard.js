// Discards the messages that match a filter, once the user has seen how many they are.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { number, pluralize } from "../format.js";
import { encode, link, messageName } from "../links.js";
import { may } from "../session.js";
import { aside, notice } from "./blocks.js";
import { changeButton } from "./change.js";
import { confirm } from "./confirm.js";
import { fields, input } from "./form.js";

/** @import { Task } from "../api.js" */
/** @import { Params, Query } from "../links.js" */
/** @import { Step } from "./confirm.js" */

/**
 * The filter names a virtual host, and a queue or a delayed-message exchange. With nothing else it selects all that is there.
 * @param {AbortSignal} page @param {Query} filter
 * @returns {Promise<boolean>} Whether anything was attempted.
 */
export const discard = (page, filter) => confirm(page, "Discard", (task) => planned(task, filter));

/**
 * A button that asks which of the messages in a queue, or a delayed-message exchange, to discard.
 * @param {AbortSignal} page @param {{ vhost: string, queue?: string, exchange?: string }} place
 */
export function discardButton(page, place) {
  /** @param {Params} given @returns {Step} */
  const choose = (given) => ({
    content: [
      aside("Choose the messages that match all that you fill in. The next step says how many they are."),
      fields(
        input("Message id", "message_id", given), input("Routing key", "routing_key", given, { placeholder: "A pattern, such as order.#" }),
        input("Published or failed until", "until", given, { placeholder: "15m, 14:03 or a record" }),
        may("payloads", place.vhost) && [
          input("Text", "search", given, { wide: true, placeholder: "Any text in an id, a header or a body" }),
          input("Expression", "where", given, { wide: true, placeholder: 'Such as headers["x-tenant"] == "test"' }),
        ]),
    ],
    verb: "Preview",
    act: async (task, values) => ({ ...await planned(task, { ...values, ...place }), back: () => choose(values) }),
  });
  return may("discard", place.vhost) && changeButton(page, "Discard some", `Discard messages from ${placeOf(place)}`, () => choose({}));
}

/** @param {Task} task @param {Query} filter @returns {Promise<Step>} */
async function planned(task, filter) {
  const encoded = encode(filter);
  const narrowed = [...encoded.keys()].some((name) => !["vhost", filter.queue ? "queue" : "exchange"].includes(name));
  const request = { filter: encoded.toString(), all: narrowed ? undefined : "true" };
  const plan = await operate(task, { ...request, verb: "plan-discard" });
  const messages = pluralize(plan.selected, "message");
  const held = plan.unacked > 0 && notice("warn", "", `Consumers hold ${pluralize(plan.unacked, "matching message")}, which cannot be discarded.`);
  if (plan.selected === 0) return { content: [h("p", {}, `There is nothing to discard from ${placeOf(plan)}.`), held] };
  const first = plan.first ?? [];
  return {
    content: [
      h("p", {}, h("strong", {}, messages), ` would be taken out of ${placeOf(plan)}. A replay can undo this while history keeps ${plan.selected === 1 ? "it" : "them"}.`),
      aside(first.map(messageName).join(", "), plan.selected > first.length && ` and ${number(plan.selected - first.length)} more`),
      held, input("Reason, for the log", "reason", {}, { placeholder: "Optional" }),
    ],
    verb: `Discard ${messages}`,
    destroys: true,
    act: async (task, { reason }) => ({ content: outcome(await operate(task, { ...request, verb: "discard", as_of: plan.as_of, reason })) }),
  };
}

/**
 * A discard that left some messages sends its report and then an error. The report says all that the error does, so reading stops there.
 * @param {Task} task @param {Query} request
 */
async function operate(task, request) {
  const [{ discard: report }] = /** @type {{ discard: Api.Discard }[]} */ (await queryHistory(task, "operations", request, 0));
  return report;
}

/** @param {{ queue?: string, exchange?: string }} place */
const placeOf = ({ queue, exchange }) => (queue ? `the queue ${queue}` : `the exchange ${exchange}`);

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
