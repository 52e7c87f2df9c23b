import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, flags, number, pairs, rate } from "../format.js";
import { action, link, queueLink } from "../links.js";
import { bindButton, bindingColumns } from "../parts/bindings.js";
import { badge, card, facts, figures, heading, notice, pair } from "../parts/blocks.js";
import { discardButton } from "../parts/discard.js";
import { historyPlots } from "../parts/history_plots.js";
import { listFilter, listing } from "../parts/listing.js";
import { messageList } from "../parts/messages.js";
import { declareButton, deleteButton, pauseButton, purgeButton, unparkButton } from "../parts/queue_changes.js";
import { live } from "../parts/region.js";
import { table } from "../parts/table.js";
import { defaultVHost } from "../session.js";
import { consumerColumns, stuckNotice } from "./clients.js";

/** @import { Content } from "../dom.js" */
/** @import { Page } from "../links.js" */
/** @import { Column } from "../parts/table.js" */

/** @type {Column<Api.Queue>[]} */
export const queueColumns = [
  { title: "Queue", sort: "name", cell: (q) => [queueLink(q.vhost, q.name), q.paused && [" ", badge("warn", "paused")]] },
  { title: "Virtual host", sort: "vhost", cell: (q) => q.vhost },
  { title: "Type", sort: "type", cell: (q) => q.type },
  { title: "Ready", numeric: true, sort: "messages_ready", cell: (q) => q.messages_ready },
  { title: "Unacked", numeric: true, sort: "messages_unacknowledged", cell: (q) => q.messages_unacknowledged },
  { title: "To retry", numeric: true, sort: "messages_delayed", cell: (q) => q.messages_delayed },
  { title: "Parked", numeric: true, sort: "messages_parked", cell: (q) => q.messages_parked },
  { title: "Consumers", numeric: true, sort: "consumers", cell: (q) => q.consumers },
  { title: "In", numeric: true, sort: "message_stats.publish_details.rate", cell: (q) => rate(q.message_stats.publish_details) },
  { title: "Out", numeric: true, sort: "message_stats.deliver_get_details.rate", cell: (q) => rate(q.message_stats.deliver_get_details) },
];

/** @param {Api.Depths} depths @param {Content} where A link that finds them. */
export const parkedNotice = ({ messages_parked: parked, messages_damaged: damaged }, where) => parked > 0 && notice("warn", `${number(parked)} ${parked === 1 ? "message is" : "messages are"} parked`,
  parked > damaged && "A parked message was delivered too often, and no consumer gets it until it is unparked. ",
  damaged > 0 && `${number(damaged)} ${damaged === 1 ? "has" : "have"} a damaged payload. spoor verify says how to repair or discard it. `, where);

/** @type {Page} */
export const queues = (params, signal) => [
  heading("Queues", "", declareButton(signal, params)),
  listFilter(),
  listing(signal, ["queues"], queueColumns, "There are no queues yet."),
];

/** @type {Page} */
export const queue = ({ vhost = defaultVHost(), name = "" }, signal) => [
  heading(name, `A queue in the virtual host ${vhost}`,
    action("Failures", "failures", { vhost, queue: name }),
    action("Events", "search", { vhost, queue: name, since: "1h" }),
    action("Statistics", "stats", { vhost, queue: name }),
    action("Time travel", "past", { vhost, queue: name }),
    action("Publish", "publish", { vhost, routing_key: name })),
  live(signal, async (task) => {
    const q = /** @type {Api.Queue} */ (await get(task, ["queues", vhost, name]));
    const bound = /** @type {Api.Binding[]} */ (await get(task, ["queues", vhost, name, "bindings"]));
    const consuming = q.consumer_details ?? [];
    return [
      h("div", { class: "stack" },
        q.paused && notice("warn", "Deliveries are paused", "No consumer gets a message until the queue is resumed. ",
          link("Show who paused it.", "search", { vhost, queue: name, type: "queue-pause" })),
        stuckNotice(consuming.filter((c) => c.stuck), "Disconnecting it returns its messages to the queue."),
        parkedNotice(q, link("Show why.", "failures", { vhost, queue: name }))),
      figures({
        Ready: number(q.messages_ready), Unacked: number(q.messages_unacknowledged), "Waiting to retry": number(q.messages_delayed),
        Parked: number(q.messages_parked), "Size of Ready": bytes(q.message_bytes_ready), In: rate(q.message_stats.publish_details), Out: rate(q.message_stats.deliver_get_details),
      }),
      card("Consumers", table(without(consumerColumns(signal), "Queue", "Virtual host"), consuming, "Nobody consumes from it.")),
      pair(
        card("Settings", facts({
          Type: q.type, Flags: flags({ durable: q.durable, "auto-delete": q.auto_delete, exclusive: q.exclusive }),
          Arguments: pairs(q.arguments), Policy: q.policy && link(q.policy, "policies", { vhost, filter: q.policy }), "From policies": pairs(q.effective_policy_definition),
        }), h("div", { class: "row" },
          pauseButton(signal, q), q.type !== "stream" && [discardButton(signal, { vhost, queue: name }), purgeButton(signal, vhost, name)], deleteButton(signal, vhost, name),
          q.messages_parked > q.messages_damaged && unparkButton(signal, vhost, name))),
        card("Bindings", table(without(bindingColumns(signal), "To", "Virtual host"), bound, "Nothing is bound to it."),
          h("div", { class: "row" }, bindButton(signal, { vhost, destination: name })))),
    ];
  }),
  historyPlots(signal, { vhost, queue: name }),
  card("Messages", messageList(signal, { vhost, queue: name })),
];

/** @template T @param {Column<T>[]} columns @param {...string} titles */
const without = (columns, ...titles) => columns.filter((column) => !titles.includes(column.title));
