import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, duration, number } from "../format.js";
import { link } from "../links.js";
import { aside, card, figures, heading } from "../parts/blocks.js";
import { historyPlots } from "../parts/history_plots.js";
import { orNoGrant } from "../parts/listing.js";
import { live } from "../parts/region.js";
import { table } from "../parts/table.js";
import { canSeeNodes } from "../session.js";
import { stuckNotice } from "./clients.js";
import { nodeWarnings } from "./nodes.js";
import { parkedNotice, queueColumns } from "./queues.js";

/** @import { Page } from "../links.js" */

/** @type {Page} */
export function overview(_, signal) {
  const plots = historyPlots(signal, {});
  return [
    heading("Overview", "What the broker is doing now."),
    live(signal, async (task) => {
      const now = /** @type {Api.Overview} */ (await get(task, ["overview"]));
      const deepest = /** @type {Api.Paged<Api.Queue>} */ (await get(task, ["queues"], { page: 1, page_size: 8, sort: "messages", sort_reverse: "true" }));
      const consumers = /** @type {Api.Consumer[]} */ (await get(task, ["consumers"], { filter: "stuck" }));
      const nodes = canSeeNodes() ? /** @type {Api.Node[]} */ (await get(task, ["nodes"])) : [];
      const { uptime, mem_used: memory = 0, disk_free: free = 0 } = nodes.length === 1 ? nodes[0] : {};
      const totals = now.queue_totals;
      return [
        // The warnings share one element, so that the plots, which update themselves, keep their place at each refresh.
        h("div", { class: "stack" }, nodeWarnings(nodes),
          stuckNotice(consumers.filter((c) => c.stuck), link("Show the consumers.", "consumers", { sort: "stuck", reverse: "true" })),
          parkedNotice(totals, link("Show the queues.", "queues", { sort: "messages_parked", reverse: "true" }))),
        figures({
          Ready: number(totals.messages_ready), "Waiting to retry": number(totals.messages_delayed), Unacked: number(totals.messages_unacknowledged),
          Queues: number(now.object_totals.queues), Consumers: number(now.object_totals.consumers), Connections: number(now.object_totals.connections),
        }),
        plots,
        card("Deepest queues", table(queueColumns, deepest.items, orNoGrant("There are no queues yet. They appear here once a client declares them."))),
        aside(`${now.cluster_name} · version ${now.product_version}`,
          nodes.length > 1 && ` · ${nodes.filter((n) => n.running).length} of ${nodes.length} nodes running`,
          uptime !== undefined && ` · up ${duration(uptime)} · ${bytes(memory)} of memory · ${bytes(free)} free on disk`),
      ];
    }),
  ];
}
