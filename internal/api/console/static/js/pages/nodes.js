import { get } from "../api.js";
import { bytes, duration, localTimes } from "../format.js";
import { aside, badge, card, empty, heading, notice } from "../parts/blocks.js";
import { live, noMajority } from "../parts/region.js";
import { table } from "../parts/table.js";
import { me } from "../session.js";

/** @import { Page } from "../links.js" */
/** @import { Tone } from "../parts/blocks.js" */
/** @import { Column } from "../parts/table.js" */

/** @type {Map<string | undefined, Tone>} */
const tones = new Map([["leader", "accent"], ["follower", "good"], ["unreachable", "bad"]]);

/** @type {Column<Api.Node>[]} */
const columns = [
  { title: "Node", cell: (n) => [n.name, n.name === me.node && " (this one)"] },
  { title: "Role", cell: (n) => badge(tones.get(n.role) ?? "warn", n.role ?? "") },
  { title: "Votes", cell: (n) => (n.voter ? "yes" : "no") },
  { title: "Version", cell: (n) => n.product_version },
  { title: "Record", numeric: true, cell: (n) => n.record },
  { title: "Lag", numeric: true, cell: (n) => n.lag },
  { title: "Up for", numeric: true, cell: (n) => n.uptime !== undefined && duration(n.uptime) },
  { title: "Memory", numeric: true, cell: (n) => n.mem_used !== undefined && bytes(n.mem_used) },
  { title: "Free on disk", numeric: true, cell: (n) => n.disk_free !== undefined && bytes(n.disk_free) },
];

/**
 * Returns the warnings about a cluster's nodes.
 * @param {Api.Node[]} all
 */
export const nodeWarnings = (all) => all.map((n) => [
  !n.running && notice("warn", `${n.name} cannot be reached`, localTimes(n.problem ?? "")),
  n.disk_free_alarm && (n.role === undefined || n.role === "leader"
    ? notice("bad", "Publishers are blocked", "The broker is short of disk space or memory. Consumers are not affected.")
    : notice("warn", `${n.name} is short of disk space or memory`)),
  n.clock_problem !== undefined && notice("warn", `The clock of ${n.name} is wrong`, `It leads only if no other node can, as ${n.clock_problem}.`),
  n.retention_gap === true && notice("warn", `History is kept beyond its age on ${n.name}`,
    "The broker was down for long, or its clock is wrong. If the clock is right, wait, or remove that history with spoor retention apply."),
  n.waiting_limits !== undefined && notice("warn", `Lower retention limits are waiting on ${n.name}`,
    `Its settings would remove existing history: ${n.waiting_limits}. Correct them, or confirm them with spoor retention apply.`),
]);

/** @type {Page} */
export const nodes = (_, signal) => [
  heading("Nodes", "The cluster, as this node sees it."),
  me.node === undefined ? empty("This broker is not a node of a cluster.") : live(signal, async (task) => {
    const all = /** @type {Api.Node[]} */ (await get(task, ["nodes"]));
    return [
      !all.some((n) => n.role === "leader") && noMajority(),
      nodeWarnings(all),
      card("", table(columns, all, "")),
      aside("Record is the last record that a node knows to be committed, and Lag is how many records that is behind the furthest node."),
    ];
  }),
];
