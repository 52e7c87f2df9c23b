// The list of replays, which is kept up to date while any runs.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { number } from "../format.js";
import { aside, badge, time } from "./blocks.js";
import { Region, live } from "./region.js";
import { table } from "./table.js";

/** @import { Tone } from "./blocks.js" */

const limit = 50;

/** @type {Record<string, Tone>} */
const tones = { running: "info", finished: "good", cancelled: "plain", failed: "bad" };

const skipReasonTexts = new Map([
  ["erased", "its payload has been erased"],
  ["not_kept", "its payload is no longer kept"],
  ["damaged", "it is damaged, or was lost to damage"],
  ["rolled_back", "its transaction was rolled back"],
  ["not_dead_letter", "it is not a dead letter"],
  ["not_ready", "it is no longer Ready in its queue"],
  ["no_route", "its exchange routes it to no queue"],
  ["no_room", "its properties leave no room for a copy's headers"],
  ["already_sent", "a replay has sent it there already"],
  ["being_sent", "a running replay is sending it there"],
  ["duplicate", "it is a copy of another matching message"],
]);

/**
 * A sentence for each reason why a replay does not send some messages.
 * @param {string} how @param {Record<string, number>} [counts]
 */
export const skipReasons = (how, counts = {}) =>
  Object.entries(counts).map(([reason, n]) => `${number(n)} ${how}: ${skipReasonTexts.get(reason) ?? reason}.`);

/** @param {AbortSignal} signal */
export function jobList(signal) {
  const cancelling = new Region(signal);
  let [running, stale] = [false, false];

  /** @param {Api.Job} job */
  const cancel = (job) => cancelling.show(async (task) => {
    await queryHistory(task, "operations", { verb: "cancel-replay", name: job.name });
    return aside(`Replay ${job.name} is cancelled. What was sent stays sent.`);
  });

  const list = live(signal, async (task) => {
    stale = false;
    const jobs = (await queryHistory(task, "operations", { verb: "list-replays" })).flatMap((report) => report.job ?? []);
    running = jobs.some((job) => job.state === "running");
    const shown = jobs.reverse().filter((job, i) => i < limit || job.state === "running");
    return [
      table([
        { title: "Name", cell: (j) => [j.name, aside(j.operator)] },
        { title: "State", cell: (j) => [badge(tones[j.state], j.state), j.text && aside(j.text)] },
        { title: "Started", cell: (j) => j.started && time(j.started) },
        { title: "What", cell: (j) => [`To ${j.target}`, aside(j.selection), skipReasons("skipped", j.skipped).map((text) => aside(text))] },
        { title: "Sent", numeric: true, cell: (j) => [
          `${number(j.sent)} of ${number(j.selected)} `,
          j.state === "running" && button("Cancel", () => cancel(j), { "aria-label": `Cancel ${j.name}` }),
        ] },
      ], shown, "There has been no replay yet."),
      jobs.length > shown.length && aside(`These are the latest ${limit}.`),
    ];
  }, () => running || stale);
  return { node: h("div", { class: "stack" }, cancelling.node, list), refresh: () => void (stale = true) };
}
