import { get } from "../api.js";
import { bytes, duration, number } from "../format.js";
import { link } from "../links.js";
import { aside, card, figures, heading, pair } from "../parts/blocks.js";
import { plot } from "../parts/plot.js";
import { live, refreshInterval } from "../parts/region.js";
import { table } from "../parts/table.js";
import { canSeeNodes } from "../session.js";
import { nodeWarnings } from "./nodes.js";
import { parkedNotice, queueColumns } from "./queues.js";

/** @import { Page } from "../links.js" */

const plotWindow = 10 * 60_000;

/** The broker keeps no time series, so the plots show the samples that this tab has fetched. @type {(Api.Overview & { at: number })[]} */
let samples = [];
addEventListener("session", () => (samples = []));

/** @type {Page} */
export const overview = (_, signal) => [
  heading("Overview", "What the broker is doing now."),
  live(signal, async (task) => {
    const now = /** @type {Api.Overview} */ (await get(task, ["overview"]));
    const deepest = /** @type {Api.Paged<Api.Queue>} */ (await get(task, ["queues"], { page: 1, page_size: 8, sort: "messages", sort_reverse: "true" }));
    const nodes = canSeeNodes() ? /** @type {Api.Node[]} */ (await get(task, ["nodes"])) : [];
    const { uptime, mem_used: memory = 0, disk_free: free = 0 } = nodes.length === 1 ? nodes[0] : {};
    samples = [...samples.filter((s) => s.at > Date.now() - plotWindow), { ...now, at: Date.now() }];
    return [
      nodeWarnings(nodes),
      parkedNotice(now.queue_totals, link("Show the queues.", "queues", { sort: "messages_parked", reverse: "true" })),
      figures({
        Ready: number(now.queue_totals.messages_ready), Unacked: number(now.queue_totals.messages_unacknowledged),
        Queues: number(now.object_totals.queues), Consumers: number(now.object_totals.consumers), Connections: number(now.object_totals.connections),
      }),
      plots(),
      card("Deepest queues", table(queueColumns, deepest.items, "There are no queues yet. They appear here once a client declares them.")),
      aside(`${now.cluster_name} · version ${now.product_version}`,
        nodes.length > 1 && ` · ${nodes.filter((n) => n.running).length} of ${nodes.length} nodes running`,
        uptime !== undefined && ` · up ${duration(uptime)} · ${bytes(memory)} of memory · ${bytes(free)} free on disk`),
    ];
  }),
];

function plots() {
  const times = samples.map((s) => s.at);
  /** @param {string} name @param {(sample: Api.Overview) => number} value */
  const series = (name, value) => ({ name, values: samples.map(value) });
  return pair(
    plot("Messages in queues", times, [
      series("Ready", (s) => s.queue_totals.messages_ready),
      series("Unacked", (s) => s.queue_totals.messages_unacknowledged),
    ], 5 * refreshInterval),
    plot("Messages a second", times, [
      series("Published", (s) => s.message_stats.publish_details.rate),
      series("Delivered", (s) => s.message_stats.deliver_get_details.rate),
      series("Acked", (s) => s.message_stats.ack_details.rate),
      series("Redelivered", (s) => s.message_stats.redeliver_details.rate),
    ], 5 * refreshInterval));
}
