// Points in time as people type them, and how they are made to mean the same later, and in any zone.
import { dateTime } from "./format.js";

/** @type {Record<string, number>} */
const milliseconds = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000, mo: 2_592_000_000, y: 31_536_000_000 };

/** The groups are the date, the time of day and the zone. */
const timeForm = /^(?:(\d{4}-\d\d?-\d\d?)(?:[T ]|$))?(\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?)? ?([a-z][\w/+-]*|[+-]\d\d(?::?\d\d)?)?$/i;

/** The milliseconds by which the broker's clock is ahead of the browser's. */
let skew = 0;

/** @param {string | null} date A response's Date header. It has whole seconds and may have been under way, so only a large difference counts. */
export function noteBrokerTime(date) {
  const ahead = Date.parse(date ?? "") - Date.now();
  skew = Math.abs(ahead) > 10_000 ? ahead : 0;
}

/**
 * Turns an age such as 15m into a time, and gives a time without a date or a zone today's date and the browser's zone.
 * Anything else is left for the broker to read or refuse.
 * @param {string} when
 */
export function pin(when = "", now = Date.now() + skew) {
  const text = when.trim();
  const parts = [...text.matchAll(/(\d+(?:\.\d+)?)(ms|mo|[smhdwy])/g)];
  if (parts.length > 0 && parts.map(([part]) => part).join("") === text) {
    const at = parts.reduce((at, [, n, unit]) => at - Number(n) * milliseconds[unit], now);
    // An offset and not the zone's name, since clocks show one hour of the year twice.
    return at < 0 ? text : `${dateTime(at).slice(0, 19)} ${offsetAt(at)}`;
  }
  const [, date, time, zone = Intl.DateTimeFormat().resolvedOptions().timeZone] = timeForm.exec(text) ?? [];
  const day = date ?? (time && today(zone, now));
  return day ? [day, time, zone].filter(Boolean).join(" ") : text;
}

/**
 * The last instant that a search's "until" includes. A search takes in the whole of its last unit, and a replay does not.
 * @param {string} until As pin returns it.
 */
export function endOf(until = "") {
  const [, date, time = "23:59", zone] = timeForm.exec(until) ?? [];
  if (!date) return until;
  const [, minute, second = ":59", fraction = ""] = /^(\d+:\d+)(:\d+)?[.,]?(\d+)?$/.exec(time) ?? [];
  return `${date} ${minute}${second}.${fraction.padEnd(9, "9")} ${zone ?? ""}`.trim();
}

/** @param {number} at */
function offsetAt(at) {
  const minutes = -new Date(at).getTimezoneOffset();
  return `${minutes < 0 ? "-" : "+"}${new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16)}`;
}

/** @param {string} zone @param {number} now */
function today(zone, now) {
  try {
    // Sweden writes dates as the broker reads them.
    return new Date(now).toLocaleDateString("sv", { timeZone: /^z$/i.test(zone) ? "UTC" : zone });
  } catch {
    return undefined;
  }
}
