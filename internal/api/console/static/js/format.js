// How numbers and times are written. Times are in the browser's zone.

/** @param {number} n */
export const number = (n) => n.toLocaleString("en", { maximumFractionDigits: 1 });

/** @param {number} n @param {string} noun */
export const pluralize = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {Api.Rate} details */
export const rate = (details) => `${number(details.rate)}/s`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${number(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  /** @type {[number, string][]} */
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${number(unit === "d" && ms >= 10 * size ? Math.round(ms / size) : ms / size)} ${unit}`;
}

/** @param {string | number} time */
export function dateTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 23).replace("T", " ");
}

/** @param {string | number} time */
export const timeOfDay = (time) => dateTime(time).slice(11, 19);

/**
 * Rewrites the RFC 3339 times in a text, which the broker gives in UTC.
 * @param {string} text
 */
export const localTimes = (text) =>
  text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)/g, (time) => (Number.isNaN(Date.parse(time)) ? time : dateTime(time)));

/** @param {unknown} value */
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {Api.Table | null | undefined} table */
export const pairs = (table) => Object.entries(table ?? {}).map(([name, value]) => `${name}=${plain(value)}`).join(", ");

/**
 * Lists the names whose flags are set.
 * @param {Record<string, boolean>} all
 */
export const flags = (all) => Object.keys(all).filter((name) => all[name]).join(", ");
