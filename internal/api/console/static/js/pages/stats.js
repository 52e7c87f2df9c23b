// Counts and percentiles, by queue, consumer and hour.
import { queryHistory } from "../api.js";
import { button, h, nodes, patch } from "../dom.js";
import { dateTime, duration, number } from "../format.js";
import { link, navigate, queueLink } from "../links.js";
import { aside, card, heading } from "../parts/blocks.js";
import { fields, form, input, select, submit, vhostSelect } from "../parts/form.js";
import { localZone, rangePlots } from "../parts/history_plots.js";
import { load } from "../parts/region.js";
import { table } from "../parts/table.js";
import { defaultVHost } from "../session.js";

/** @import { Page, Params } from "../links.js" */
/** @import { Column } from "../parts/table.js" */
/** @typedef {Api.GroupStats} Row */
/** @typedef {Column<Row> & { value?: (row: Row) => number }} Sortable */

const groupings = [["queue", "Queue"], ["consumer", "Consumer"], ["hour", "Hour"], ["queue,hour", "Queue and hour"], ["consumer,hour", "Consumer and hour"]];

/** How many groups are fetched and sorted, and how many of those are shown. */
const [maxFetched, maxShown] = [20_000, 200];

/** @type {Page} */
export function stats(params, signal) {
  const { vhost = defaultVHost(), queue, until, by = "queue" } = params;
  const since = params.since ?? (until ? undefined : "1h");
  const shown = h("div", { class: "stack" });
  return [
    heading("Statistics", "What each queue and consumer did, and how long it took. Times are in your browser's zone."),
    form({ class: "card" }, (values) => navigate("stats", values),
      fields(
        vhostSelect(params, "one"), input("Queue", "queue", params, { placeholder: "All queues" }),
        input("Since", "since", params, { placeholder: until ? "The start of history" : "An hour ago" }), input("Until", "until", params, { placeholder: "Now" }),
        select("Group by", "by", params, groupings)),
      submit("Show")),
    load(signal, async (task) => {
      const rows = await queryHistory(task, "stats", { vhost, queue, since, until, by, zone: localZone() }, maxFetched);
      shown.replaceChildren(rangePlots(signal, { vhost, queue }, { since, until }));
      return groups(rows, columnsFor(by.split(","), { ...params, vhost }));
    }),
    shown,
  ];
}

/** @param {Row[]} rows @param {Sortable[]} columns */
function groups(rows, columns) {
  const holder = h("div", { class: "statistics" });
  /** @param {Sortable} [sorted] */
  const draw = (sorted) => {
    const value = sorted?.value;
    const ordered = value ? rows.toSorted((a, b) => value(b) - value(a)) : rows;
    patch(holder, nodes(table(columns, ordered.slice(0, maxShown), "No message was published, delivered or removed in that range.", (/** @type {Sortable} */ column) => [
      { "aria-sort": column === sorted && "descending" }, column.value ? button(column.title, () => draw(column)) : column.title,
    ])));
  };
  draw();
  return card("Counts and times", holder,
    rows.length > maxShown && aside(`These are the first ${maxShown} of ${rows.length > maxFetched ? `the first ${number(maxFetched)}` : number(rows.length)} groups. `,
      "Sort by a column, or name a queue. spoor stats lists them all."),
    rows.length > 0 && aside("Wait is the time from entering a queue to the first delivery. Handling is the time that a consumer took to answer, ",
      "without the time in its prefetch buffer. Percentiles are at most 1% too high."));
}

/** @param {string[]} by @param {Params} params @returns {Sortable[]} */
function columnsFor(by, params) {
  const consumers = by.includes("consumer");
  /** @param {string} title @param {keyof Api.Traffic | "refused"} field @returns {Sortable} */
  const count = (title, field) => ({ title, numeric: true, value: (row) => row[field], cell: (row) => row[field] });
  /** @param {string} title @param {"wait" | "handling"} of @param {"waits" | "handled"} samples @returns {Sortable[]} */
  const times = (title, of, samples) => /** @type {const} */ (["p50", "p99", "max"]).map((rank) => ({
    title: `${title} ${rank}`, numeric: true, value: (row) => row[`${of}_${rank}_ns`],
    cell: (row) => (row[samples] > 0 ? duration(row[`${of}_${rank}_ns`] / 1e6) : "–"),
  }));
  /** @type {(Sortable | false)[]} */
  const all = [
    by.includes("hour") && { title: "Hour", cell: ({ hour = "" }) => h("time", { datetime: hour }, hourName(hour)) },
    (consumers || by.includes("queue")) && {
      title: "Queue",
      cell: ({ vhost, queue = "" }) => (consumers ? queueLink(vhost, queue) : link(queue, "stats", { ...params, queue, by: ["consumer", ...by.filter((b) => b === "hour")].join(",") })),
    },
    consumers && { title: "Consumer", cell: (row) => [row.consumer ?? "basic.get", h("div", { class: "faint" }, row.connection_name ?? row.address)] },
    !consumers && count("Published", "published"), !consumers && count("Enqueued", "enqueued"),
    count("Delivered", "delivered"), count("Redelivered", "redelivered"), count("Acked", "acked"),
    consumers ? count("Refused", "refused") : count("Dead-lettered", "dead_lettered"),
    ...times("Wait", "wait", "waits"), ...times("Handling", "handling", "handled"),
  ];
  return all.filter((column) => column !== false);
}

/** Tells apart the two hours that have one name when the clocks are put back. @param {string} hour */
function hourName(hour) {
  const name = (/** @type {number} */ at) => dateTime(at).slice(0, 16);
  const at = Date.parse(hour);
  return name(at) === name(at - 3_600_000) ? `${name(at)}, again` : name(at);
}
