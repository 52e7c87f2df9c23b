// A dialog that shows what an action would do, or asks for its details, and then carries it out once.
import { button, h } from "../dom.js";
import { form } from "./form.js";
import { Region } from "./region.js";

/** @import { Task } from "../api.js" */
/** @import { Content } from "../dom.js" */
/** @import { Params } from "../links.js" */

/**
 * @typedef {object} Step
 * @property {Content} content What would happen, and any fields to fill in.
 * @property {string} [verb] The text of the button that acts.
 * @property {boolean} [destroys]
 * @property {boolean} [optional] The work is done, and the button only offers more, such as an undo.
 * @property {() => Step} [back] The previous step, to correct what was typed there.
 * @property {(task: Task, values: Params) => Promise<Step | void>} [act] It returns the next step, such as the result and its undo.
 *   Without one, the dialog closes.
 */

/**
 * The promise resolves when the dialog has closed, with whether anything was attempted.
 * @param {AbortSignal} page @param {string} title @param {(task: Task) => Step | Promise<Step>} plan
 * @returns {Promise<boolean>}
 */
export function confirm(page, title, plan) {
  const body = new Region(page);
  const dialog = h("dialog", { "aria-label": title }, h("div", { class: "stack" }, h("h2", {}, title), body.node));
  const close = () => dialog.close();
  let attempted = false;

  /** @param {Step} step */
  function show({ content, verb, destroys, optional, back, act }) {
    const outcome = new Region(page);
    const leave = button(act && !optional ? "Cancel" : "Close", close);
    const go = h("button", { class: destroys ? "primary danger" : "primary" }, verb);
    const run = async (/** @type {Params} */ values) => {
      if (!act || go.disabled) return;
      // The outcome must be seen, so the dialog stays until the broker has answered.
      attempted = go.disabled = leave.disabled = true;
      await outcome.show(async (task) => {
        const next = await act(task, values);
        if (next) show(next);
        else close();
        return null;
      });
      go.disabled = leave.disabled = false;
      if (go.isConnected) go.focus();
    };
    // The second click of a double click must not carry out the next step.
    go.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
    body.node.replaceChildren(form({}, run, content, outcome.node, h("div", { class: "row verbs" }, act && go, back && button("Back", () => go.disabled || show(back())), leave)));
    // Enter in a field submits, so a step that destroys never begins in one.
    /** @type {HTMLElement} */ (destroys || optional || !act ? leave : (body.node.querySelector("input:not([readonly]), select, textarea") ?? go)).focus();
  }

  dialog.addEventListener("cancel", (event) => dialog.querySelector("form [aria-busy]") && event.preventDefault());
  page.addEventListener("abort", close);
  document.body.append(dialog);
  dialog.showModal();
  void (async () => {
    /** @type {Step | undefined} */
    let first;
    await body.show(async (task) => void (first = await plan(task)));
    show(first ? { ...first, content: [first.content, ...body.node.childNodes] } : { content: [...body.node.childNodes] });
  })();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    page.removeEventListener("abort", close);
    body.clear();
    dialog.remove();
    resolve(attempted);
  }));
}
