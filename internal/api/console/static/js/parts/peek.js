// Shows a message's properties and body. The broker logs each read, so they are fetched only when the user clicks.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { bytes, plain } from "../format.js";
import { messageName } from "../links.js";
import { aside, facts, notice } from "./blocks.js";
import { load } from "./region.js";

const maxText = 64 * 1024;
const maxBinary = 512;

/** @type {Record<string, string | undefined>} */
const unpackFailures = { too_large: "too large", corrupt: "not valid compressed data", unknown_encoding: "in an unknown encoding" };

/** @param {Api.Named} m */
export const peekButton = (m) => button("Peek", () => peek(m), { "aria-label": `Peek at ${messageName(m)}` });

/** @param {Api.Named} m */
function peek(m) {
  const closed = new AbortController();
  const dialog = h("dialog", { "aria-label": messageName(m) });
  dialog.append(h("div", { class: "stack" },
    h("div", { class: "row apart" }, h("h2", {}, messageName(m)), button("Close", () => dialog.close())),
    load(closed.signal, async (task) => contents((await queryHistory(task, "contents", { message: m.message }))[0])),
    aside("As it was published. Peeking touches no queue, and the log notes who looked.")));
  dialog.addEventListener("close", () => {
    closed.abort();
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Api.Content} content */
function contents({ headers, body_base64: body = "", unpacked_base64: unpacked, unread, size, gone, ...properties }) {
  if (gone) return notice("plain", "Its contents are gone", gone === "erased" ? "They were erased." : "Retention has removed them.");
  const shownSize = unpacked === undefined ? size : Math.floor((unpacked.replaceAll("=", "").length * 3) / 4);
  return [
    facts(Object.fromEntries(Object.entries(properties).map(([name, value]) => [name, plain(value)]))),
    headers && [h("h3", {}, "Headers"), h("pre", {}, Object.entries(headers).map(([name, value]) => `${name}: ${plain(value)}`).join("\n"))],
    h("h3", {}, `Body, ${bytes(size)}`, unpacked !== undefined && `, unpacked to ${bytes(shownSize)}`),
    unread && notice("warn", "It could not be unpacked", `It is ${unpackFailures[unread] ?? unread}, so it is shown as it is.`),
    shownSize > 0 && showBody(unpacked ?? body, shownSize),
  ];
}

/** @param {string} base64 @param {number} size */
function showBody(base64, size) {
  const start = Uint8Array.from(atob(base64.slice(0, 4 * Math.ceil(maxText / 3))), (c) => c.charCodeAt(0)).subarray(0, maxText);
  const cut = (/** @type {number} */ limit) => size > limit && aside(`These are the first ${bytes(limit)}. spoor show --unpacked or --body writes all of it.`);
  try {
    // Decode truncated text as a stream, since it may end in the middle of a character.
    return [h("pre", {}, new TextDecoder("utf-8", { fatal: true }).decode(start, { stream: size > maxText })), cut(maxText)];
  } catch {
    const hex = [...start.subarray(0, maxBinary)].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    return [aside("It is not UTF-8, so it is shown in hexadecimal."), h("pre", {}, hex), cut(maxBinary)];
  }
}
