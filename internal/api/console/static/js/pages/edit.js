// Sends a copy of one message with another body or other headers. The broker logs each read, so the message is fetched only on a click.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { link, messageLink, queueLink } from "../links.js";
import { aside, card, empty, heading, notice } from "../parts/blocks.js";
import { bodyEditor } from "../parts/body_editor.js";
import { locate } from "../parts/failed_in.js";
import { fields, form, input, select, submit } from "../parts/form.js";
import { headerEditor } from "../parts/header_editor.js";
import { jobCard } from "../parts/jobs.js";
import { nothingLeft, planDetails, planReplay, startButton } from "../parts/plan.js";
import { Region, load } from "../parts/region.js";
import { may } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params } from "../links.js" */
/** @typedef {Awaited<ReturnType<typeof locate>>} Whereabouts */

/** @type {Page} */
export const edit = ({ message, queue }, signal) => [
  heading("Edit and resend", "Send a changed copy of a message. The original stays in history, and both timelines say who edited it."),
  message ? load(signal, async (task) => introduction(await locate(task, { message }), queue, signal))
    : empty("Choose a message among the ", link("failures", "failures"), ", or ", link("search", "search"), " for one."),
];

/** @param {Whereabouts} where @param {string | undefined} queue @param {AbortSignal} signal */
function introduction(where, queue, signal) {
  const { first, failedIn, letter, held, unacked } = where;
  const { vhost = "", message } = first;
  const holder = queue ? held.find((c) => c.queue === queue) : (letter ?? held.find((c) => c.queue === failedIn) ?? held[0]);
  const lacking = ["payloads", "replay", "edit"].filter((power) => !may(power, vhost));
  const editor = new Region(signal);
  const read = () => editor.show(async (task) => {
    const [content] = await queryHistory(task, "contents", { message });
    if (content.gone) return notice("plain", "Its contents are gone", content.gone === "erased" ? "They were erased." : "Retention has removed them.");
    reading.remove();
    return editorOf(content, where, holder, signal, () => now.remove());
  });
  const reading = h("div", { class: "row" }, button("Open it for editing", read, { class: "primary" }), aside("The log notes who looked."));
  const now = h("span", {}, holder ? [`It is ${holder.state} in `, queueLink(vhost, holder.queue ?? ""), "."]
    : unacked ? ["A consumer of ", queueLink(vhost, unacked.queue ?? ""), " holds it, so it cannot be taken off that queue."]
    : queue ? `It is no longer in ${queue}.` : "It is in no queue.");
  return [
    card("", h("h2", {}, messageLink(first)),
      h("p", {}, failedIn && ["It failed in ", queueLink(vhost, failedIn), ". "], now),
      lacking.length > 0 ? notice("warn", "You do not have permission for this", `In this virtual host you lack: ${lacking.join(", ")}.`) : reading),
    editor.node,
  ];
}

/**
 * @param {Api.Content} content @param {Whereabouts} where @param {Api.Copy | undefined} holder @param {AbortSignal} signal
 * @param {() => void} onSent
 */
function editorOf(content, { first, failedIn, reached, letter }, holder, signal, onSent) {
  const [body, headers, outcome] = [bodyEditor(content), headerEditor(content), new Region(signal)];
  const { content_type: type, content_encoding: encoding } = content;

  /** @param {Params} values */
  const preview = ({ to, take, again, content_type, content_encoding }) => outcome.show(async (task) => {
    const { base64, breaksJSON } = body.edit(content_encoding !== (encoding ?? ""));
    const changes = {
      ...headers.edit(), body_base64: base64, content_type: content_type === (type ?? "") ? undefined : content_type,
      content_encoding: content_encoding === (encoding ?? "") ? undefined : content_encoding || "identity",
    };
    if (!Object.values(changes).some((value) => value?.length)) return notice("warn", "Nothing is changed", "Change the body or a header first.");
    // Moving it back needs no permission to discard.
    const target = !take ? { to } : holder === letter && to === failedIn ? { back_from: holder?.queue } : { to, remove_from: holder?.queue };
    const { plan, start } = await planReplay(task, { vhost: first.vhost, message: first.message }, { ...changes, ...target, again });
    /** @param {Task} task */
    const send = async (task) => {
      const { name } = await start(task);
      if (!name) return nothingLeft();
      element.remove();
      onSent();
      return [jobCard(signal, name), h("p", {}, link("See both timelines.", "message", { message: first.message }))];
    };
    return card("Preview", breaksJSON && notice("warn", "The new body is not valid JSON", "The original is."), planDetails(plan),
      plan.selected > 0 && startButton("Send the edited copy", element, outcome, send));
  });

  /** @type {HTMLFormElement} */
  const element = form({ class: "card editor" }, preview,
    h("h2", {}, "Body"), body.node,
    fields(
      input("Content type", "content_type", { content_type: type }, { required: Boolean(type) }),
      input("Content encoding", "content_encoding", { content_encoding: encoding })),
    h("h2", {}, "Headers"), headers.node,
    h("h2", {}, "Where it goes"),
    fields(
      input("Target queue", "to", { to: failedIn ?? holder?.queue ?? reached }, { required: true }),
      select("If already sent", "again", {}, [["", "Leave it out"], ["true", "Send it again"]])),
    holder && h("label", {}, h("input", { type: "checkbox", name: "take", checked: true }), `Take the original off ${holder.queue}`),
    submit("Preview"));
  element.addEventListener("input", () => outcome.clear());
  return [element, outcome.node];
}
