import { isNotFound, queryHistory } from "../api.js";
import { h } from "../dom.js";
import { bytes, duration, number, pluralize } from "../format.js";
import { action, link, messageLink, queueLink } from "../links.js";
import { card, empty, facts, heading, pair, time } from "../parts/blocks.js";
import { eventTable } from "../parts/events.js";
import { stateTable } from "../parts/messages.js";
import { who } from "../parts/narrate.js";
import { plot } from "../parts/plot.js";
import { load } from "../parts/region.js";
import { table } from "../parts/table.js";

/** @import { Page } from "../links.js" */

/** @type {Page} */
export const postmortem = ({ at }, signal) => [
  heading("Post-mortem", "What was in flight at a crash or a failover, and what recovery did about it."),
  load(signal, async (task) => {
    try {
      return report((await queryHistory(task, "postmortem", { at }))[0]);
    } catch (error) {
      if (at || !isNotFound(error)) throw error;
      return card("", empty("There is no crash in the history that is kept."));
    }
  }),
];

/** @param {Api.Postmortem} p */
function report(p) {
  const [earlier, later] = [p.crashes.findLast((n) => n < p.record), p.crashes.find((n) => n > p.record)];
  const incident = p.failover ? "failover" : "crash";
  return [
    card("",
      h("div", { class: "row apart" }, h("h2", {}, link(`The ${incident} after record ${p.record}`, "postmortem", { at: p.record })),
        h("div", { class: "row" },
          earlier !== undefined && action(p.clustered ? "Earlier" : "Earlier crash", "postmortem", { at: earlier }),
          later !== undefined && action(p.clustered ? "Later" : "Later crash", "postmortem", { at: later }))),
      facts({
        "Lost leader": p.node && `${p.node}, in term ${p.term}`,
        [p.clustered ? "Term began" : "Run began"]: p.started && [time(p.started), p.version && `, version ${p.version}`],
        "Last record": [time(p.time), `. An idle broker writes nothing, so the ${incident} may have come later.`],
        "Took over": p.failover && p.recovery
          && `${p.recovery.node}, in term ${p.recovery.term}, ${duration(Date.parse(p.recovery.time) - Date.parse(p.time))} after that record`,
        Recovered: p.recovery && [time(p.recovery.time), `, with ${pluralize(p.recovery.connections, "connection")} lost`],
        Salvaged: p.salvage !== undefined && `At record ${p.salvage}`,
        "Torn tail": p.torn_bytes !== undefined && [bytes(p.torn_bytes), p.recovery?.torn_file && `, kept in ${p.recovery.torn_file}`],
      })),
    plots(p.timeline),
    card(`Unacked at the ${incident}`, table([
      { title: "Consumer", cell: (c) => c.consumer ?? "basic.get" },
      { title: "Client", cell: who },
      { title: "Queue", cell: (c) => queueLink(c.vhost, c.queue) },
      { title: "Held longest", cell: (c) => c.oldest.map((m, i) => [i > 0 && ", ", messageLink(m)]) },
      { title: "Unacked", numeric: true, cell: (c) => c.unacked },
    ], p.holders ?? [], "No consumer held a message.")),
    pair(
      card(`Queues at the ${incident}`, stateTable(p)),
      card("What recovery did", table([
        { title: "Where", cell: (e) => [e.queue ? queueLink(e.vhost, e.queue) : `exchange ${e.exchange}`, e.deleted && ", now deleted"] },
        { title: "Requeued", numeric: true, cell: (e) => number(e.requeued) },
        { title: "Dropped", numeric: true, cell: (e) => number(e.dropped) },
      ], p.recovery?.effects ?? [], "It requeued and dropped nothing."))),
    card("The last events", eventTable(p.last_events ?? [], "There are none that you may see.")),
  ];
}

/**
 * The counts of events are over all virtual hosts, so only some users get them.
 * @param {Api.Timeline} t
 */
function plots(t) {
  const times = (/** @type {number[]} */ values) => values.map((_, i) => Date.parse(t.start) + ((i + 1) * t.step_ns) / 1e6);
  /** @param {string} name @param {number[] | null} counts */
  const total = (name, counts) => {
    let sum = 0;
    return { name, values: (counts ?? []).map((n) => (sum += n)) };
  };
  const depths = (t.depths ?? []).map((d) => ({ name: d.queue, values: d.messages }));
  return pair(
    depths.length > 0 && plot("The deepest queues", times(depths[0].values), depths),
    t.published && plot("Messages, as a running total", times(t.published),
      [total("Published", t.published), total("Delivered", t.delivered), total("Acked", t.acked), total("Requeued", t.requeued)]));
}
