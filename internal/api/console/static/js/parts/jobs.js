// Replays, and what has become of the messages that they sent, kept up to date.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { localTimes, number } from "../format.js";
import { aside, badge, card, figures, notice, time } from "./blocks.js";
import { Region, live } from "./region.js";
import { table } from "./table.js";

/** @import { Task } from "../api.js" */
/** @import { Tone } from "./blocks.js" */

const limit = 50;

/** For how many of the latest replays the list shows outcomes unasked. Each may take a pass over the log. */
const followed = 5;

/** The milliseconds for which the list waits for outcomes. Later ones appear when it is next refreshed. */
const patience = 500;

/** @type {Record<string, Tone>} */
const tones = { running: "info", finished: "good", cancelled: "plain", failed: "bad" };

const skipReasonTexts = new Map([
  ["erased", "its payload has been erased"],
  ["not_kept", "its payload is no longer kept"],
  ["damaged", "it is damaged, or was lost to damage"],
  ["rolled_back", "its transaction was rolled back"],
  ["not_dead_letter", "it is not a dead letter"],
  ["not_ready", "a consumer holds it, or it has left its queue"],
  ["no_route", "no queue takes it"],
  ["no_room", "its properties leave no room for a copy's headers"],
  ["not_allowed", "you lack a permission to send it to its queue"],
  ["already_sent", "a replay has sent it there already"],
  ["being_sent", "a running replay is sending it there"],
  ["duplicate", "it is a copy of another matching message"],
  ["edited_copy", "it is an edited copy of another matching message; select it by its number"],
]);

/**
 * A sentence for each reason why a replay does not send some messages.
 * @param {string} how @param {Record<string, number>} [counts]
 */
export const skipReasons = (how, counts = {}) =>
  Object.entries(counts).map(([reason, n]) => `${number(n)} ${how}: ${skipReasonTexts.get(reason) ?? reason}.`);

/** @param {Task} task @param {string} verb @param {string} [name] */
const jobsOf = async (task, verb, name) => (await queryHistory(task, "operations", { verb, name })).flatMap((report) => report.job ?? []);

/** A copy that has died may yet come back through a retry queue. @param {Api.Job} job */
const mayChange = ({ state, outcomes }) => state === "running" || (outcomes !== undefined && outcomes.queued + outcomes.died > 0);

/** @param {Region} region @param {Api.Job} job */
const cancelButton = (region, { name, state }) => state === "running" && button("Cancel", () => region.show(async (task) => {
  await jobsOf(task, "cancel-replay", name);
  return aside(`Replay ${name} is cancelled. What was sent stays sent.`);
}), { "aria-label": `Cancel ${name}` });

/**
 * The progress and the outcomes of the latest replay of a name.
 * @param {AbortSignal} signal @param {string} name
 */
export function jobCard(signal, name) {
  const cancelling = new Region(signal);
  let due = true;
  const status = live(signal, async (task) => {
    const [job] = await jobsOf(task, "show-replay", name);
    const { outcomes: o } = job;
    due = mayChange(job);
    return [
      h("div", { class: "row apart" },
        h("p", { role: "status" }, badge(tones[job.state], job.state), ` ${number(job.sent)} of ${number(job.selected)} sent to ${job.target}.`),
        cancelButton(cancelling, job)),
      job.text && notice(job.state === "failed" ? "bad" : "info", "", job.text),
      skipReasons("skipped", job.skipped).map((text) => notice("warn", "", text)),
      o && figures({
        Acked: number(o.acked), "Died again": number(o.died), "Still queued": number(o.queued), ...(o.removed > 0 && { Removed: number(o.removed) }),
      }),
    ];
  }, () => due);
  return card(`Replay ${name}`, status, cancelling.node);
}

/** @param {Api.Outcomes | undefined} o */
function outcomeBadges(o) {
  if (!o) return aside("Unknown");
  /** @type {[number, Tone, string][]} */
  const all = [[o.acked, "good", "acked"], [o.died, "bad", "died again"], [o.queued, "info", "still queued"], [o.removed, "plain", "removed"]];
  return h("div", { class: "row" }, all.map(([n, tone, text]) => n > 0 && badge(tone, `${number(n)} ${text}`)));
}

/** @param {AbortSignal} signal */
export function jobList(signal) {
  const cancelling = new Region(signal);
  /** The replays whose outcomes are shown, by their numbers. @type {Map<number, { status?: Api.Job, pending?: Promise<void> }>} */
  const watched = new Map();

  /** @param {Api.Job} job */
  function watch({ job, name }) {
    const entry = watched.get(job) ?? {};
    watched.set(job, entry);
    if (entry.status && !mayChange(entry.status)) return undefined;
    // A failure shows in the list's own request too, and this is tried again with that.
    return (entry.pending ??= jobsOf({ signal }, "show-replay", name)
      .then(([status]) => void (status.job === job && (entry.status = status)), () => {})
      .finally(() => (entry.pending = undefined)));
  }

  const list = live(signal, async (task) => {
    const jobs = (await jobsOf(task, "list-replays")).reverse();
    const shown = jobs.filter((job, i) => i < limit || job.state === "running");
    // A name stands for the latest replay that has had it.
    const named = shown.filter((job) => shown.find(({ name }) => name === job.name) === job);
    const updates = named.filter((job, i) => i < followed || watched.has(job.job)).flatMap((job) => watch(job) ?? []);
    await Promise.race([Promise.all(updates), new Promise((resolve) => setTimeout(resolve, patience))]);
    /** @param {Api.Job} job */
    const outcomes = (job) => {
      const entry = watched.get(job.job);
      if (entry?.status) return outcomeBadges(entry.status.outcomes);
      return named.includes(job) && (entry ? aside("Counting…") : button("Count", () => watch(job), { "aria-label": `Count the outcomes of ${job.name}` }));
    };
    return [
      table([
        { title: "Name", cell: (j) => [j.name, aside(j.operator)] },
        { title: "State", cell: (j) => [badge(tones[j.state], j.state), j.text && aside(j.text)] },
        { title: "Started", cell: (j) => j.started && time(j.started) },
        { title: "What", cell: (j) => [
          `${j.edited ? "Edited, to" : "To"} ${j.target}`, aside(localTimes(j.selection)), skipReasons("skipped", j.skipped).map((text) => aside(text)),
        ] },
        { title: "Sent", numeric: true, cell: (j) => [`${number(j.sent)} of ${number(j.selected)} `, cancelButton(cancelling, j)] },
        { title: "Outcomes", cell: outcomes },
      ], shown, "There has been no replay yet."),
      jobs.length > shown.length && aside(`These are the latest ${limit}.`),
    ];
  });
  return h("div", { class: "stack" }, cancelling.node, list);
}
