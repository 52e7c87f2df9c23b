import { get } from "../api.js";
import { bytes, flags, number, pairs, rate } from "../format.js";
import { action, link, queueLink } from "../links.js";
import { card, facts, figures, heading, notice, pair } from "../parts/blocks.js";
import { listFilter, listing } from "../parts/listing.js";
import { messageTable } from "../parts/messages.js";
import { live } from "../parts/region.js";
import { table } from "../parts/table.js";
import { defaultVHost } from "../session.js";
import { consumerColumns } from "./clients.js";
import { bindingColumns } from "./exchanges.js";

/** @import { Page } from "../links.js" */
/** @import { Column } from "../parts/table.js" */

/** @type {Column<Api.Queue>[]} */
export const queueColumns = [
  { title: "Queue", sort: "name", cell: (q) => queueLink(q.vhost, q.name) },
  { title: "Virtual host", sort: "vhost", cell: (q) => q.vhost },
  { title: "Type", sort: "type", cell: (q) => q.type },
  { title: "Ready", numeric: true, sort: "messages_ready", cell: (q) => q.messages_ready },
  { title: "Unacked", numeric: true, sort: "messages_unacknowledged", cell: (q) => q.messages_unacknowledged },
  { title: "Parked", numeric: true, sort: "messages_parked", cell: (q) => q.messages_parked },
  { title: "Consumers", numeric: true, sort: "consumers", cell: (q) => q.consumers },
  { title: "In", numeric: true, sort: "message_stats.publish_details.rate", cell: (q) => rate(q.message_stats.publish_details) },
  { title: "Out", numeric: true, sort: "message_stats.deliver_get_details.rate", cell: (q) => rate(q.message_stats.deliver_get_details) },
];

/** @param {Api.Depths} depths @param {Node} where A link that finds them. */
export const parkedNotice = ({ messages_parked: parked, messages_damaged: damaged }, where) => parked > 0 && notice("warn", `${number(parked)} ${parked === 1 ? "message is" : "messages are"} parked`,
  parked > damaged && "A parked message was delivered too often, and no consumer gets it. spoor queue unpark returns it to its queue, and a purge removes it. ",
  damaged > 0 && `${number(damaged)} ${damaged === 1 ? "has" : "have"} a damaged payload. spoor verify says how to repair or discard it. `, where);

/** @type {Page} */
export const queues = (_, signal) => [
  heading("Queues", "", listFilter("Name")),
  listing(signal, ["queues"], queueColumns, "There are no queues yet. They appear here once a client declares them."),
];

/** @type {Page} */
export const queue = ({ vhost = defaultVHost(), name = "" }, signal) => [
  heading(name, `A queue in the virtual host ${vhost}`,
    action("Events", "search", { vhost, queue: name, since: "1h" }),
    action("Time travel", "past", { vhost, queue: name }),
    action("Move dead letters back", "replay", { vhost, target: "back_from", to: name }),
    action("Publish", "publish", { vhost, routing_key: name })),
  live(signal, async (task) => {
    const q = /** @type {Api.Queue} */ (await get(task, ["queues", vhost, name]));
    const bound = /** @type {Api.Binding[]} */ (await get(task, ["queues", vhost, name, "bindings"]));
    return [
      parkedNotice(q, link("Show what was parked.", "search", { vhost, queue: name, type: "park" })),
      figures({
        Ready: number(q.messages_ready), Unacked: number(q.messages_unacknowledged), "Waiting to retry": number(q.messages_delayed),
        Parked: number(q.messages_parked), "Size of Ready": bytes(q.message_bytes_ready), In: rate(q.message_stats.publish_details), Out: rate(q.message_stats.deliver_get_details),
      }),
      pair(
        card("Settings", facts({
          Type: q.type, Flags: flags({ durable: q.durable, "auto-delete": q.auto_delete, exclusive: q.exclusive }),
          Arguments: pairs(q.arguments), Policy: q.policy, "From policies": pairs(q.effective_policy_definition),
        })),
        card("Bindings", table(bindingColumns.filter((c) => c.title !== "To" && c.title !== "Virtual host"), bound, "Nothing is bound to it."))),
      card("Consumers", table(consumerColumns, q.consumer_details ?? [], "Nobody consumes from it.")),
    ];
  }),
  card("Messages", live(signal, (task) => messageTable(task, { vhost, queue: name }, "It is empty."))),
];
