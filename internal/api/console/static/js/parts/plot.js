import { h, nodes, patch, svg } from "../dom.js";
import { dateTime, number } from "../format.js";

/** @import { Tone } from "./blocks.js" */
/** @typedef {{ name: string, values: number[], tone?: Tone }} Series */
/**
 * @typedef {object} Data
 * @property {number[]} times In milliseconds, one for each value.
 * @property {Series[]} series
 * @property {(index: number) => string} [link] Where a click on a value leads.
 */

/** @type {Tone[]} */
const tones = ["accent", "info", "other", "warn", "bad", "plain"];

const [second, minute, hour, day] = [1000, 60_000, 3_600_000, 86_400_000];
const tickSizes = [second, 2 * second, 5 * second, 15 * second, 30 * second, minute, 2 * minute, 5 * minute, 15 * minute, 30 * minute, hour, 2 * hour, 3 * hour, 6 * hour, 12 * hour, day];
const maxTicks = 4;

/** Lines over time. The legend has the values under the pointer, or those chosen with the arrow keys, or else the last. */
export class Plot {
  /** @type {Data} */
  #data = { times: [], series: [] };
  /** The time that the legend shows, unless it is the last. @type {number | undefined} */
  #chosen;
  #moment = h("span", { class: "faint moment" });
  #legend = h("div", { class: "row legend" });
  #scale = h("div", { class: "scale" });
  #axis = svg("svg", { class: "axis", "aria-hidden": "true" });
  #lines;
  #area;
  node;

  /** @param {string} title */
  constructor(title) {
    this.#lines = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `Plot: ${title}` });
    this.#area = h("a", { tabindex: 0 }, this.#lines);
    this.node = h("section", { class: "card", "aria-label": title },
      h("div", { class: "row apart" }, h("h2", {}, title), this.#moment), this.#legend,
      h("div", { class: "plot" }, this.#scale, this.#area, this.#axis));
    for (const type of /** @type {const} */ (["pointermove", "pointerdown"])) {
      this.#area.addEventListener(type, (event) => {
        const [{ left, width }, [from, to]] = [this.#area.getBoundingClientRect(), this.#span()];
        this.#choose(from + ((event.clientX - left) / width) * (to - from));
      });
    }
    // A finger leaves before its click, which needs the link that it chose.
    this.#area.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.#choose(undefined));
    this.#area.addEventListener("blur", () => this.#choose(undefined));
    this.#area.addEventListener("keydown", (event) => {
      const { times } = this.#data;
      const moves = { ArrowLeft: this.#index() - 1, ArrowRight: this.#index() + 1, Home: 0, End: times.length - 1 };
      if (!Object.hasOwn(moves, event.key) || event.altKey) return;
      event.preventDefault();
      this.#choose(times[Math.max(moves[/** @type {keyof moves} */ (event.key)], 0)]);
    });
  }

  /** @param {Data} data */
  show(data) {
    this.#data = data;
    this.#draw();
    return this.node;
  }

  /** @param {number | undefined} time */
  #choose(time) {
    this.#chosen = time;
    this.#draw();
  }

  #span() {
    const { times } = this.#data;
    return [times[0], times[times.length - 1]];
  }

  /** The index of the values that are nearest to the chosen time. */
  #index() {
    const [{ times }, chosen = Infinity] = [this.#data, this.#chosen];
    const next = times.findIndex((time) => time >= chosen);
    if (next < 0) return times.length - 1;
    return next > 0 && chosen - times[next - 1] < times[next] - chosen ? next - 1 : next;
  }

  #draw() {
    const [{ times, series, link }, [from, to], index] = [this.#data, this.#span(), this.#index()];
    const top = roundUp(Math.max(...series.map((s) => Math.max(...s.values))));
    const x = (/** @type {number} */ time) => (100 - (100 * (to - time)) / (to - from || 1)).toFixed(2);
    const point = (/** @type {Series} */ s, /** @type {number} */ i) => `${x(times[i])} ${(100 - (100 * s.values[i]) / top).toFixed(2)}`;
    const tone = (/** @type {number} */ n) => series[n].tone ?? tones[n];
    const ticks = ticksIn(from, to);
    patch(this.#lines, nodes([
      svg("path", { class: "grid", d: `M0 0H100M0 50H100M0 100H100${ticks.map((tick) => `M${x(tick.time)} 0V100`).join("")}` }),
      series.map((s, n) => svg("path", { class: tone(n), d: `M${point(s, 0)}${s.values.map((_, i) => `L${point(s, i)}`).join("")}` })).reverse(),
      this.#chosen !== undefined && [
        svg("path", { class: "cursor", d: `M${x(times[index])} 0V100` }),
        series.map((s, n) => svg("path", { class: `dot ${tone(n)}`, d: `M${point(s, index)}h0` })).reverse(),
      ],
    ]));
    patch(this.#axis, ticks.map(({ time, label }) => svg("text", { x: `${x(time)}%`, y: 14, "text-anchor": Number(x(time)) > 95 ? "end" : "middle" }, label)));
    patch(this.#scale, [top, top / 2, 0].map((value) => h("span", {}, number(value))));
    patch(this.#legend, series.map((s, n) => h("span", { class: tone(n) }, `${s.name} `, h("strong", {}, small(s.values[index])))));
    patch(this.#moment, nodes(dateTime(times[index]).slice(0, to - from < 10 * second ? undefined : 19)));
    if (link) this.#area.href = link(index);
  }
}

/** Draws a plot that does not change. @param {string} title @param {number[]} times @param {Series[]} series */
export const plot = (title, times, series) => new Plot(title).show({ times, series });

/** A rate of one message an hour is not zero. @param {number} n */
const small = (n) => (n > 0 && n < 1 ? n.toLocaleString("en", { maximumSignificantDigits: 2 }) : number(n));

/**
 * Returns the scale's maximum: a round number whose half is round too.
 * @param {number} highest
 */
function roundUp(highest) {
  if (highest > 0 && highest <= 0.2) return 0.2;
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return Math.max(2, power * ([1, 2, 4, 6, 8].find((step) => step * power >= highest) ?? 10));
}

/**
 * Returns a few times that are round in the browser's zone, with their labels.
 * @param {number} from @param {number} to
 */
function ticksIn(from, to) {
  const size = tickSizes.find((size) => to - from <= maxTicks * size) ?? day * Math.ceil((to - from) / maxTicks / day);
  const offset = (/** @type {number} */ time) => -new Date(time).getTimezoneOffset() * minute;
  const times = new Set(Array.from({ length: maxTicks + 2 }, (_, i) => {
    const shown = (Math.floor((from + offset(from)) / size) + i) * size;
    const guess = shown - offset(from);
    // Beyond a change of the clocks, a long interval has to stretch or shrink to stay round.
    return size > hour ? shown - offset(guess) : guess;
  }));
  return [...times].filter((time) => time >= from && time <= to).map((time) => {
    const [date, clock] = dateTime(time).split(" ");
    const isMidnight = size >= day || (size >= hour && clock.startsWith("00:00"));
    if (isMidnight) return { time, label: size > 60 * day ? date : new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" }) };
    return { time, label: clock.slice(0, size < minute ? 8 : 5) };
  });
}
