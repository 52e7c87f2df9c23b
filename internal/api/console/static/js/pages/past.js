// The queues at any past moment. The slider runs over records, so each step is one thing that happened.
import { ask } from "../api.js";
import { h, nodes } from "../dom.js";
import { bytes, clock, moment, number } from "../format.js";
import { go, remember } from "../links.js";
import { card, empty, figures, heading, time } from "../parts/blocks.js";
import { eventTable } from "../parts/events.js";
import { fields, form, input, select, submit, vhostSelect } from "../parts/form.js";
import { messageTable, stateTable } from "../parts/messages.js";
import { Region, load } from "../parts/region.js";
import { homeVHost } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params, Query } from "../links.js" */
/** @typedef {{ record: number, time: string }} Point */

const ranges = [["", "All history"], ["1d", "The last day"], ["1h", "The last hour"], ["5m", "The last 5 minutes"]];

/** The least milliseconds between two questions while the slider is dragged. */
const dragGap = 150;
/** How many records before the moment are searched for events, and how many of those are shown. */
const [recentRecords, recentEvents] = [50, 8];

/** @type {Page} */
export function past(given, signal) {
  const params = { vhost: given.vhost ?? homeVHost(), queue: given.queue, range: given.range };
  const { vhost } = params;
  const choice = form({ class: "card" }, (values) => go("past", values),
    fields(
      vhostSelect(params, "one"), input("Queue", "queue", params, { placeholder: "All queues" }),
      input("Moment", "at", given, { placeholder: "15m, 14:03 or a record" }), select("Slider covers", "range", params, ranges)),
    submit("Show"));
  return [
    heading("Time travel", "Drag the slider, or use the arrow keys, to see the queues as they were."),
    choice,
    load(signal, async (task) => {
      const [last] = await ask(task, "state", { vhost });
      const [start] = given.at ? await ask(task, "state", { vhost, at: given.at }) : [last];
      const [first = start] = await ask(task, "events", { vhost, since: params.range }, 0);
      const field = /** @type {HTMLInputElement} */ (choice.elements.namedItem("at"));
      return traveller(signal, params, first.record < start.record ? first : start, start, start.record > last.record ? start : last, field);
    }),
  ];
}

/** @param {AbortSignal} signal @param {Params} params @param {Point} first @param {Point} start @param {Point} last @param {HTMLInputElement} field */
function traveller(signal, params, first, start, last, field) {
  const slider = h("input", { type: "range", min: first.record, max: last.record, value: start.record, "aria-label": "Record" });
  const title = h("h2");
  const view = new Region(signal);
  let [shown, moving] = [0, false];

  // One question is under way at a time, and the next is about wherever the slider is by then.
  async function follow() {
    if (moving) return;
    for (moving = true; shown !== slider.valueAsNumber && !signal.aborted; ) {
      const at = (shown = slider.valueAsNumber);
      if (field.value || at !== start.record) remember("past", { ...params, at: (field.value = String(at)) });
      await view.show(async (task) => {
        const [state] = await ask(task, "state", { vhost: params.vhost, at });
        const content = await describe(task, params, state, first.record);
        title.replaceChildren(...nodes([time(state.time), h("span", { class: "faint" }, ` · record ${at}`)]));
        slider.setAttribute("aria-valuetext", `Record ${at}, at ${clock(state.time)}`);
        return content;
      });
      await new Promise((resolve) => setTimeout(resolve, dragGap));
    }
    moving = false;
  }
  slider.addEventListener("input", () => void follow());
  void follow();
  return [card("", title, slider, h("div", { class: "row apart faint" }, h("span", {}, moment(first.time)), h("span", {}, moment(last.time)))), view.node];
}

/** @param {Task} task @param {Params} params @param {Api.State} state @param {number} earliest */
async function describe(task, { vhost, queue }, state, earliest) {
  const at = state.record;
  // A queue that was deleted may linger beside a newer one of its name.
  const q = state.queues.findLast((q) => q.name === queue);
  if (queue && !q) return empty(`There was no queue named ${queue} at this moment.`);
  return [
    q ? [
      figures({
        Ready: number(q.ready), Unacked: number(q.unacked), "Waiting to retry": number(q.waiting ?? 0), Parked: number(q.parked ?? 0),
        "Size of Ready": bytes(q.ready_bytes), Consumers: number(q.consumers),
      }),
      card("Messages", await messageTable(task, { vhost, queue, at }, "It was empty.")),
    ] : card("Queues", stateTable(state)),
    await justBefore(task, { vhost, queue, since: Math.max(earliest, at - recentRecords + 1), until: at }),
  ];
}

/** @param {Task} task @param {Query} filter */
async function justBefore(task, filter) {
  const limit = 5000;
  const events = await ask(task, "events", filter, limit);
  return card("Just before", events.length > limit
    ? empty("Too much happened at once to list here.")
    : eventTable(events.slice(-recentEvents), `Nothing happened here in the last ${recentRecords} records.`));
}
