// Edits a body as text, or in hexadecimal if a text field would not keep its bytes.
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { aside, notice } from "./blocks.js";
import { isJSON } from "./json.js";

/** The broker's limit for a new body. */
const maxBody = 512 * 1024;

/** @param {Api.Content} content */
export function bodyEditor({ body_base64: stored = "", unpacked_base64: unpacked, unread, format }) {
  const encoded = unpacked ?? stored;
  const original = encoded.length <= 4 * Math.ceil(maxBody / 3) ? Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0)) : undefined;
  const field = h("textarea", { class: "body-editor", "aria-label": "Body", rows: 12, spellcheck: "false", hidden: !original });
  const file = h("input", { type: "file" });
  const about = aside(`It is larger than ${bytes(maxBody)}, so it can only be replaced from a file.`);
  /** @type {() => Uint8Array | undefined} */
  let read = () => undefined;

  /** @param {Uint8Array} body */
  function show(body) {
    const text = asText(body);
    const crlf = text?.includes("\r\n");
    field.hidden = false;
    field.value = text ?? [...body].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    about.textContent = text === undefined ? "It is not plain text, so it is shown in hexadecimal." : "";
    about.hidden = text !== undefined;
    read = () => (text === undefined ? fromHex(field.value) : new TextEncoder().encode(crlf ? field.value.replaceAll("\n", "\r\n") : field.value));
  }

  if (original) show(original);
  file.addEventListener("change", () => {
    const chosen = file.files?.[0];
    file.setCustomValidity(chosen && chosen.size > maxBody ? `A new body may have up to ${bytes(maxBody)}.` : "");
    if (chosen && file.reportValidity()) void chosen.arrayBuffer().then((buffer) => show(new Uint8Array(buffer)));
  });

  return {
    node: [
      unpacked !== undefined && aside("It is shown unpacked. A new body is packed as the original was."),
      unread && !format && notice("warn", "It could not be unpacked", "It is shown as it is. To send a body that is not packed, set the content encoding to identity."),
      about, field, h("label", {}, h("span", {}, "Or replace it with a file"), file),
    ],
    /**
     * Returns the request's parameter if the body has changed, and whether that has made it invalid JSON.
     * @param {boolean} asShown Whether it is not to be packed again, which changes one that was unpacked.
     */
    edit(asShown) {
      const body = read();
      if (!body || (!(asShown && unpacked !== undefined) && body.length === original?.length && body.every((byte, i) => byte === original[i]))) return {};
      if (body.length > maxBody) throw new Error(`A new body may have up to ${bytes(maxBody)}.`);
      return { base64: toBase64(body), breaksJSON: original && holdsJSON(original) && !holdsJSON(body) };
    },
  };
}

/** A text field turns every line ending into one kind, and hides control characters. @param {Uint8Array} body */
function asText(body) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(body);
    const mixed = text.includes("\r") && /\r(?!\n)|(?<!\r)\n/.test(text);
    return mixed || /(?![\t\n\r])\p{Cc}/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

/** @param {string} text */
function fromHex(text) {
  const digits = text.replace(/\s/g, "");
  if (digits.length % 2 > 0 || /[^\da-f]/i.test(digits)) throw new Error("The body must be pairs of hexadecimal digits.");
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/** In the alphabet that a form need not escape. An empty parameter would be refused. @param {Uint8Array} body */
const toBase64 = (body) => btoa(Array.from(body, (byte) => String.fromCharCode(byte)).join("")).replaceAll("+", "-").replaceAll("/", "_") || "=";

/** @param {Uint8Array} body */
const holdsJSON = (body) => isJSON(new TextDecoder().decode(body));
