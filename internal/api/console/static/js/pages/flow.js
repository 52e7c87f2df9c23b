// One piece of work across services.
import { isUnavailable, streamHistory } from "../api.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { navigate } from "../links.js";
import { aside, card, facts, figures, heading, notice, time } from "../parts/blocks.js";
import { fields, form, input, select, submit } from "../parts/form.js";
import { load, sentence } from "../parts/region.js";
import { outcomeOf, spanOf, waterfall } from "../parts/waterfall.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Query } from "../links.js" */

const kinds = [["message_id", "Message id"], ["trace_id", "Trace id"], ["correlation_id", "Correlation id"], ["message", "Number"]];

/** @type {Page} */
export function flow(params, signal) {
  const [by] = kinds.find(([name]) => params[name]) ?? kinds[0];
  const id = params[by];
  return [
    heading("Flow", "The messages that belong together, with how long each waited and who handled it."),
    form({ class: "card" }, (values) => navigate("flow", { [values.by ?? by]: values.by === "message" ? values.id?.replace(/^#/, "") : values.id }),
      fields(select("Start from", "by", { by }, kinds), input("Value", "id", { id }, { required: true })),
      submit("Follow")),
    id && load(signal, (task) => show(task, { [by]: id, vhost: params.vhost })),
  ];
}

/** @param {Task} task @param {Query} query */
async function show(task, query) {
  /** @type {Api.FlowMessage[]} */
  const messages = [];
  let partial = "";
  try {
    for await (const batch of streamHistory(task, "flow", query)) messages.push(...batch);
  } catch (error) {
    // A flow that is too large ends with an error, after a part of it.
    if (messages.length === 0 || isUnavailable(error) || !(error instanceof Error)) throw error;
    partial = error.message;
  }
  const [first, last] = spanOf(messages);
  const ends = messages.map((m) => m.steps);
  /** @param {(m: Api.FlowMessage) => string | undefined} field */
  const distinct = (field) => [...new Set(messages.flatMap((m) => field(m) ?? []))].slice(0, 5).join(", ");
  const [traces, correlations] = [distinct((m) => m.trace_id), distinct((m) => m.correlation_id)];
  return [
    partial && notice("warn", "", sentence(partial)),
    figures({
      Messages: number(messages.length),
      "First to last event": duration(last - first),
      "Failed steps": number(ends.flat().filter((s) => ["warn", "bad"].includes(outcomeOf(s)[0])).length),
      "Not over yet": number(ends.filter((steps) => steps.some((s) => !s.ended)).length),
    }),
    card("Waterfall",
      facts({ Began: time(first), "Trace id": traces && h("code", {}, traces), "Correlation id": correlations }),
      waterfall(messages, (m) => messages.length > 1 && (String(m.message) === query.message || (m.message_id !== undefined && m.message_id === query.message_id))),
      messages.some((m) => m.link === "inferred") && aside("An inferred message has no id that links it. It was published on a connection whose only unacked delivery was its parent."),
      messages.length === 1 && aside("No other message is linked to it. Links come from a traceparent header, a correlation id, a replay, or a publish on a connection with just one unacked delivery.")),
  ];
}
