// Plots of depth and rates, which the broker reads from its log.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { currentRoute, href, replaceAddress } from "../links.js";
import { may, me, vhosts } from "../session.js";
import { aside, empty, notice, pair } from "./blocks.js";
import { form, input, select } from "./form.js";
import { Plot } from "./plot.js";
import { live, load } from "./region.js";

/** @import { Task } from "../api.js" */
/** @import { Params } from "../links.js" */
/** @import { Tone } from "./blocks.js" */
/** @typedef {{ vhost?: string, queue?: string }} Scope */

const ranges = [
  ["15m", "The last 15 minutes"], ["1h", "The last hour"], ["6h", "The last 6 hours"], ["1d", "The last day"], ["7d", "The last 7 days"],
  ["30d", "The last 30 days"], ["all", "All that is kept"], ["custom", "Another range"],
];

/** A live plot with more points than this is fetched afresh, and so gets longer steps. */
const maxPoints = 600;

export const localZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

/**
 * The plots with a choice of range, which is kept in the page's parameters range, since and until.
 * @param {AbortSignal} signal @param {Scope} scope
 */
export function historyPlots(signal, scope) {
  if (!(scope.vhost ? [scope.vhost] : vhosts()).some((vhost) => may("history", vhost))) {
    return notice("plain", "Plots need the history permission", `They come from the log, which the user ${me.name} may not read in `,
      scope.vhost ? `the virtual host ${scope.vhost}` : "any virtual host", ". An administrator can allow that.");
  }
  const { params } = currentRoute();
  const shown = h("div", { class: "stack" });
  let latest = new AbortController();
  /** @param {Params} values */
  const show = ({ range = "15m", since, until }) => {
    latest.abort();
    latest = new AbortController();
    custom.hidden = range !== "custom";
    const chosen = range === "custom" ? { since, until } : { since: range === "all" ? undefined : range };
    shown.replaceChildren(rangePlots(AbortSignal.any([signal, latest.signal]), scope, chosen));
  };
  /** @param {Params} values */
  const choose = ({ range, since, until }) => {
    const chosen = range === "custom" ? { range, since, until } : { range, since: undefined, until: undefined };
    replaceAddress(currentRoute().page, { ...currentRoute().params, ...chosen });
    show(chosen);
  };
  const initial = { range: (params.since ?? params.until) ? "custom" : "15m", ...params };
  const range = select("Range", "range", initial, ranges);
  const custom = h("div", { class: "row custom-range" },
    input("Since", "since", params, { placeholder: "2h or 14:03" }), input("Until", "until", params, { placeholder: "Now" }), h("button", {}, "Plot"));
  const choice = form({ class: "row" }, choose, range, custom);
  range.addEventListener("change", () => choice.requestSubmit());
  show(initial);
  return h("div", { class: "stack" }, choice, shown);
}

/**
 * The plots of one range. If it has no end, they follow the broker, and fetch only their last steps again.
 * @param {AbortSignal} signal @param {Scope} scope @param {{ since?: string, until?: string }} range
 */
export function rangePlots(signal, scope, { since, until }) {
  const [depth, rates] = [new Plot("Messages in queues"), new Plot("Messages a second")];
  const plots = pair(depth.node, rates.node);
  const span = lengthOf(since);
  /** @type {Api.SeriesPoint[]} */
  let points = [];
  let fetched = 0;

  /** @param {Task} task */
  const update = async (task) => {
    // The caption says where history begins, so the broker need not.
    /** @type {Task} */
    const quiet = { ...task, onProgress: (p) => p.note?.startsWith("retention") || task.onProgress?.(p) };
    const kept = points.length > maxPoints ? [] : points.slice(0, -2);
    const part = kept.length > 0 ? { since: points[kept.length].time, step: `${points[0].step_ns / 1e9}s` } : { since };
    try {
      points = [...kept, ...await queryHistory(quiet, "series", { ...scope, ...part, until, zone: localZone() })];
    } catch (error) {
      points = [];
      throw error;
    }
    fetched = Date.now();
    if (points.length === 0) return empty("The history that is kept has no part of that range.");
    const from = span ? endOf(points[points.length - 1]) - span : Date.parse(points[0].time);
    points = points.filter((p) => endOf(p) >= from);
    draw(depth, rates, points, scope);
    const isCut = Date.parse(points[0].time) > from + points[0].step_ns / 1e6;
    return [plots, aside(`From the log, in steps of ${duration(points[0].step_ns / 1e6)}. `,
      isCut && "There is no earlier history. ", "Click a plot to see the queues at that moment.")];
  };
  // A long step changes slowly, and takes longer to fetch.
  return until ? load(signal, update) : live(signal, update, () => Date.now() - fetched >= (points.at(0)?.step_ns ?? 0) / 1e6 / 60);
}

/** The milliseconds of a range that moves with the present, or 0. @param {string} since */
function lengthOf(since = "") {
  const [, n, unit = ""] = /^(\d+)([mhd])$/.exec(since) ?? [];
  return Number(n) * ({ m: 60_000, h: 3_600_000, d: 86_400_000 }[unit] ?? 0) || 0;
}

/** Date.parse drops the microseconds, without which the first step would end just short of its round time. @param {Api.SeriesPoint} p */
function endOf(p) {
  const micros = Number((/\.\d{3}(\d{1,3})/.exec(p.time)?.[1] ?? "").padEnd(3, "0"));
  return Date.parse(p.time) + Math.floor((micros + p.duration_ns / 1000) / 1000);
}

/** @param {Plot} depth @param {Plot} rates @param {Api.SeriesPoint[]} points @param {Scope} scope */
function draw(depth, rates, points, scope) {
  const times = points.map(endOf);
  const link = (/** @type {number} */ i) => href("past", { ...scope, at: new Date(times[i]).toISOString() });
  /** @param {string} name @param {Tone} tone @param {"ready" | "unacked" | "waiting" | "parked"} field */
  const level = (name, tone, field) => ({ name, tone, values: points.map((p) => p[field]) });
  /** A step that has only just begun would give a wild rate, so it is taken with its neighbour. @param {string} name @param {Tone} tone @param {keyof Api.Traffic} field */
  const rate = (name, tone, field) => ({
    name, tone,
    values: points.map((p, i) => {
      const other = p.duration_ns < p.step_ns / 2 ? (points[i - 1] ?? points[i + 1]) : undefined;
      return (1e9 * (p[field] + (other?.[field] ?? 0))) / (p.duration_ns + (other?.duration_ns ?? 0));
    }),
  });
  const parked = points.some((p) => p.parked > 0) ? [level("Parked", "bad", "parked")] : [];
  depth.show({ times, link, series: [level("Ready", "accent", "ready"), level("Unacked", "info", "unacked"), level("Waiting to retry", "warn", "waiting"), ...parked] });
  rates.show({
    times, link,
    series: [
      // Nothing is published to a dead-letter queue, but its messages must still be seen to arrive.
      scope.queue && points.some((p) => p.enqueued !== p.published) ? rate("Enqueued", "accent", "enqueued") : rate("Published", "accent", "published"),
      rate("Delivered", "info", "delivered"), rate("Acked", "other", "acked"), rate("Redelivered", "warn", "redelivered"), rate("Dead-lettered", "bad", "dead_lettered"),
    ],
  });
}
