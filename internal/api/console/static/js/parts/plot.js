import { h, svg } from "../dom.js";
import { number, timeOfDay } from "../format.js";
import { card } from "./blocks.js";

/** @import { Tone } from "./blocks.js" */
/** @typedef {{ name: string, values: number[] }} Series */

/** @type {Tone[]} */
const tones = ["accent", "info", "other", "warn", "bad", "plain"];

/**
 * Draws lines over time. The legend has each one's last value.
 * @param {string} title
 * @param {number[]} times In milliseconds, one for each value.
 * @param {Series[]} series
 * @param {number} maxGap No line is drawn across a longer time without values.
 */
export function plot(title, times, series, maxGap = Infinity) {
  const [from, to] = [times[0], times[times.length - 1]];
  const top = roundUp(Math.max(...series.flatMap((s) => s.values)));
  const lines = series.map((s, n) => {
    const steps = s.values.map((value, i) => {
      const point = `${(100 - (100 * (to - times[i])) / (to - from || 1)).toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`;
      return i === 0 || times[i] - times[i - 1] > maxGap ? `M${point}h0` : `L${point}`;
    });
    return svg("path", { class: tones[n], d: steps.join("") });
  });
  return card(title,
    h("div", { class: "row legend" }, series.map((s, n) => h("span", { class: tones[n] }, `${s.name} `, h("strong", {}, number(s.values.at(-1) ?? 0))))),
    h("div", { class: "plot" },
      h("div", { class: "scale" }, [top, top / 2, 0].map((value) => h("span", {}, number(value)))),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `Plot: ${title}` },
        svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }), lines.reverse()),
      h("div", { class: "row apart" }, h("span", {}, timeOfDay(from)), h("span", {}, timeOfDay(to)))));
}

/**
 * Returns the scale's maximum: a round number whose half is round too.
 * @param {number} highest
 */
function roundUp(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return Math.max(2, power * ([1, 2, 4, 6, 8].find((step) => step * power >= highest) ?? 10));
}
