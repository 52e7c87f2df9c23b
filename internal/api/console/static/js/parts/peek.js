// Shows a message's properties and body. The broker logs each read, so they are fetched only when the user clicks.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { bytes, dateTime, plain } from "../format.js";
import { action, link, messageName } from "../links.js";
import { may } from "../session.js";
import { aside, facts, notice } from "./blocks.js";
import { isJSON } from "./json.js";
import { explain } from "./narrate.js";
import { load } from "./region.js";

const maxText = 64 * 1024;
const maxBinary = 512;
/** Indenting what is more deeply nested would multiply its size. */
const maxIndent = 20;

/** @type {Record<string, string | undefined>} */
const unpackFailures = { too_large: "too large", corrupt: "not valid compressed data", unknown_encoding: "in an unknown encoding" };
const formats = { msgpack: "MessagePack", cbor: "CBOR", protobuf: "Protobuf" };
const properties = ["message", "time", "vhost", "exchange", "routing_key", "message_id", "correlation_id", "content_type", "content_encoding",
  "persistent", "priority", "reply_to", "expiration", "timestamp", "type", "user_id", "app_id"];

/** @param {Api.Named} m @param {string} [queue] The queue that holds it now. */
export const peekButton = (m, queue) => button("Peek", () => peek(m, queue), { "aria-label": `Peek at ${messageName(m)}` });

/** @param {Api.Named} m @param {string} [queue] */
function peek(m, queue) {
  const closed = new AbortController();
  const dialog = h("dialog", { "aria-label": messageName(m) });
  dialog.append(h("div", { class: "stack" },
    h("div", { class: "row apart" }, h("h2", {}, messageName(m)), button("Close", () => dialog.close())),
    load(closed.signal, async (task) => contents((await queryHistory(task, "contents", { message: m.message }))[0], queue)),
    aside("As it was published. Peeking touches no queue, and the log notes who looked.")));
  dialog.addEventListener("close", () => {
    closed.abort();
    dialog.remove();
  });
  addEventListener("hashchange", () => dialog.close(), { signal: closed.signal });
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Api.Content} c @param {string} [queue] */
function contents(c, queue) {
  const failure = c.cause && notice("warn", `It failed${c.source ? ` in ${c.source}` : ""}: ${explain(c.cause)}`, c.failed_at && dateTime(c.failed_at));
  if (c.gone) return [failure, notice("plain", "Its contents are gone", c.gone === "erased" ? "They were erased." : "Retention has removed them.")];
  return [
    failure,
    may("edit", c.vhost) ? h("div", { class: "row" }, action("Edit and resend", "edit", { message: c.message, vhost: c.vhost, queue }))
      : aside(`Editing and resending it needs the edit permission in ${c.vhost}.`),
    facts(Object.fromEntries(Object.entries(c).filter(([name]) => properties.includes(name)).map(([name, value]) => [name, property(name, value)]))),
    headerList("Headers", c.headers),
    body(c),
    headerList("Headers that the broker adds for a consumer", c.added_headers),
  ];
}

/** @param {string} name @param {unknown} value */
function property(name, value) {
  if (name === "time") return dateTime(String(value));
  return plain(name === "timestamp" ? timestamp(value) : value);
}

/** Some publishers give milliseconds, which would be a date beyond the year 9999. @param {unknown} seconds */
const timestamp = (seconds) => (typeof seconds === "number" && seconds > 0 && seconds < 2e11 ? `${dateTime(seconds * 1000).slice(0, 19)} (${seconds})` : seconds);

/** @param {string} name @param {unknown} value */
function header(name, value) {
  if (name === "x-death" && Array.isArray(value)) return JSON.stringify(value, (key, /** @type {unknown} */ v) => (key === "time" ? timestamp(v) : v));
  return plain(value);
}

/** @param {string} title @param {Api.Table | undefined} headers */
const headerList = (title, headers) => headers &&
  [h("h3", {}, title), h("pre", {}, Object.entries(headers).map(([name, value]) => `${name}: ${header(name, value)}`).join("\n"))];

/** @param {Api.Content} c */
function body({ body_base64: packed = "", unpacked_base64: unpacked, decoded_json: decoded, unread, size, ...c }) {
  const shownSize = unpacked === undefined ? size : Math.floor((unpacked.replaceAll("=", "").length * 3) / 4);
  const format = c.format && `${formats[c.format]} ${c.message_type ?? ""}`.trim();
  const schemas = link("Add a schema.", "schemas", { vhost: c.vhost });
  const title = h("h3", {}, `Body, ${bytes(size)}`, unpacked !== undefined && `, unpacked to ${bytes(shownSize)}`, decoded && `, decoded from ${format}`);
  if (decoded) {
    return [
      title, c.unknown_fields && notice("warn", "Some fields are left out", "Its schema lacks them, and may be out of date. ", schemas),
      h("pre", {}, indent(decoded.slice(0, maxText))),
      decoded.length > maxText && aside(`These are the first ${bytes(maxText)}. spoor show --decoded writes all of it.`),
    ];
  }
  return [
    title,
    unread && (format ? notice("warn", `It could not be decoded as ${format}`, unread === "no_schema" ? ["No schema gives its type. ", schemas] : c.unread_detail)
      : notice("warn", "It could not be unpacked", `It is ${unpackFailures[unread] ?? unread}, so it is shown as it is.`)),
    shownSize > 0 && showBody(unpacked ?? packed, shownSize),
  ];
}

/** JSON with white space between its tokens is shown as its publisher laid it out. @param {string} text */
const isCompactJSON = (text) => isJSON(text) && !/\s/.test(text.replace(/"(?:[^"\\]|\\.)*"/g, "").trimEnd());

/** Indents compact JSON, which may be cut short. Parsing it would round long integers and reorder keys. @param {string} json */
function indent(json) {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, maxIndent))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + newline();
    if (["}", "]"].includes(token)) return newline() + token;
    return token === ":" ? ": " : token;
  });
}

/** @param {string} base64 @param {number} size */
function showBody(base64, size) {
  const start = Uint8Array.from(atob(base64.slice(0, 4 * Math.ceil(maxText / 3))), (c) => c.charCodeAt(0)).subarray(0, maxText);
  const cut = (/** @type {number} */ limit) => size > limit && aside(`These are the first ${bytes(limit)}. spoor show --unpacked or --body writes all of it.`);
  try {
    // Decode truncated text as a stream, since it may end in the middle of a character.
    const text = new TextDecoder("utf-8", { fatal: true }).decode(start, { stream: size > maxText });
    return [h("pre", {}, isCompactJSON(text) ? indent(text) : text), cut(maxText)];
  } catch {
    const hex = [...start.subarray(0, maxBinary)].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    return [aside("It is not UTF-8, so it is shown in hexadecimal."), h("pre", {}, hex), cut(maxBinary)];
  }
}
