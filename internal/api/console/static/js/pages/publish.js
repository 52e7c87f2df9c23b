import { send } from "../api.js";
import { link } from "../links.js";
import { heading, notice } from "../parts/blocks.js";
import { fields, form, input, select, submit, textarea, vhostSelect } from "../parts/form.js";
import { parseObject } from "../parts/json.js";
import { Region } from "../parts/region.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params } from "../links.js" */

/** @type {Page} */
export function publish(params, signal) {
  const outcome = new Region(signal);
  // A change to the form must not send a second message before the first is confirmed.
  const sendOnce = (/** @type {Params} */ values) => outcome.node.hasAttribute("aria-busy") || outcome.show((task) => publishOne(task, values));
  return [
    heading("Publish", "Send one message, and wait for its confirm."),
    form({ class: "card" }, sendOnce,
      fields(
        vhostSelect(params, "one"),
        input("Exchange", "exchange", params, { placeholder: "The default exchange" }),
        input("Routing key", "routing_key", params),
        select("Delivery mode", "delivery_mode", {}, [["2", "Persistent"], ["1", "Transient"]]),
        input("Message id", "message_id", {}),
        input("Correlation id", "correlation_id", {}),
        input("Content type", "content_type", {}),
        textarea("Headers, as a JSON object", "headers", { rows: 2, placeholder: '{"x-tenant": "acme"}' }),
        textarea("Body", "body", { rows: 8 })),
      submit("Publish")),
    outcome.node,
  ];
}

/** @param {Task} task @param {Params} values */
async function publishOne(task, { vhost = "", exchange, routing_key: key, body, headers = "", delivery_mode: mode, ...texts }) {
  const properties = [`"delivery_mode":${Number(mode)}`];
  for (const [name, text] of Object.entries(texts)) {
    if (text) properties.push(`"${name}":${JSON.stringify(text)}`);
  }
  // The headers go as they were typed, since JavaScript would make an integer of 1.0.
  if (Object.keys(parseObject("headers", headers)).length > 0) properties.push(`"headers":${headers}`);
  const json = `{"routing_key":${JSON.stringify(key)},"payload":${JSON.stringify(body)},"payload_encoding":"string","properties":{${properties.join()}}}`;
  const { routed } = /** @type {{ routed: boolean }} */ (await send(task, "POST", ["exchanges", vhost, exchange || "amq.default", "publish"], json));
  const trace = texts.message_id && link("Trace it.", "message", { message_id: texts.message_id });
  if (!routed) return notice("warn", "No queue took it", "Check the routing key and the exchange's bindings. ", trace);
  return notice("good", "Published", "The broker has confirmed it. ", trace);
}
