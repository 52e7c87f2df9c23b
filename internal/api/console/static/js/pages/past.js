// The queues at any past moment. The slider runs over records, so each step is one change.
import { queryHistory } from "../api.js";
import { h, nodes } from "../dom.js";
import { bytes, dateTime, number, timeOfDay } from "../format.js";
import { currentRoute, navigate, replaceAddress } from "../links.js";
import { card, empty, figures, heading, time } from "../parts/blocks.js";
import { eventTable } from "../parts/events.js";
import { fields, form, input, select, submit, vhostSelect } from "../parts/form.js";
import { messageTable, stateTable } from "../parts/messages.js";
import { Region, load } from "../parts/region.js";
import { defaultVHost } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params, Query } from "../links.js" */
/** @typedef {{ record: number, time: string }} Point */

const ranges = [["", "All history"], ["1d", "The last day"], ["1h", "The last hour"], ["5m", "The last 5 minutes"]];

/** The minimum milliseconds between two requests while the slider is dragged. */
const dragInterval = 150;
/** How many records before the moment are searched for events, and how many of those are shown. */
const [recentRecords, recentEvents] = [50, 8];

/** @type {Page} */
export function past(given, signal) {
  const params = { vhost: given.vhost ?? defaultVHost(), queue: given.queue, range: given.range };
  const { vhost } = params;
  const choice = form({ class: "card" }, (values) => navigate("past", values),
    fields(
      vhostSelect(params, "one"), input("Queue", "queue", params, { placeholder: "All queues" }),
      input("Moment", "at", given, { placeholder: "15m, 14:03 or a record" }), select("Slider covers", "range", params, ranges)),
    submit("Show"));
  return [
    heading("Time travel", "Drag the slider, or use the arrow keys, to see the queues as they were."),
    choice,
    load(signal, async (task) => {
      const [last] = await queryHistory(task, "state", { vhost });
      const [start] = given.at ? await queryHistory(task, "state", { vhost, at: given.at }) : [last];
      const [first = start] = await queryHistory(task, "events", { vhost, since: params.range }, 0);
      const field = /** @type {HTMLInputElement} */ (choice.elements.namedItem("at"));
      return timeSlider(signal, params, first.record < start.record ? first : start, start, start.record > last.record ? start : last, field);
    }),
  ];
}

/** @param {AbortSignal} signal @param {Params} params @param {Point} first @param {Point} start @param {Point} last @param {HTMLInputElement} field */
function timeSlider(signal, params, first, start, last, field) {
  const slider = h("input", { type: "range", min: first.record, max: last.record, value: start.record, "aria-label": "Record" });
  const title = h("h2");
  const view = new Region(signal);
  let [shown, moving] = [0, false];

  // Only one request runs at a time. The next is for the slider's position at that moment.
  async function trackSlider() {
    if (moving) return;
    for (moving = true; shown !== slider.valueAsNumber && !signal.aborted; ) {
      // The part of the queue that the address names belongs to the first moment.
      const address = shown === 0 ? currentRoute().params : params;
      const at = (shown = slider.valueAsNumber);
      if (field.value || at !== start.record) replaceAddress("past", { ...address, at: (field.value = String(at)) });
      await view.load(async (task) => {
        const [state] = await queryHistory(task, "state", { vhost: params.vhost, at });
        const content = await describe(task, params, state, first.record);
        title.replaceChildren(...nodes([time(state.time), h("span", { class: "faint" }, ` · record ${at}`)]));
        slider.setAttribute("aria-valuetext", `Record ${at}, at ${timeOfDay(state.time)}`);
        return content;
      });
      await new Promise((resolve) => setTimeout(resolve, dragInterval));
    }
    moving = false;
  }
  slider.addEventListener("input", () => void trackSlider());
  void trackSlider();
  return [card("", title, slider, h("div", { class: "row apart faint" }, h("span", {}, dateTime(first.time)), h("span", {}, dateTime(last.time)))), view.node];
}

/** @param {Task} task @param {Params} params @param {Api.State} state @param {number} earliest */
async function describe(task, { vhost, queue }, state, earliest) {
  const at = state.record;
  // A queue that was deleted may still be listed beside a newer one with the same name.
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
    await precedingEvents(task, { vhost, queue, since: Math.max(earliest, at - recentRecords + 1), until: at }),
  ];
}

/** @param {Task} task @param {Query} filter */
async function precedingEvents(task, filter) {
  const limit = 5000;
  const events = await queryHistory(task, "events", filter, limit);
  return card("Just before", events.length > limit
    ? empty("Too much happened at once to list here.")
    : eventTable(events.slice(-recentEvents), `Nothing happened here in the last ${recentRecords} records.`));
}
