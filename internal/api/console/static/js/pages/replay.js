// Invariant: a replay starts only from its preview's button, with exactly the request that was previewed.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { pluralize } from "../format.js";
import { replaceAddress } from "../links.js";
import { card, heading, notice } from "../parts/blocks.js";
import { filterFields, filterOf } from "../parts/events.js";
import { suggestTarget } from "../parts/failed_in.js";
import { fields, form, input, select, submit } from "../parts/form.js";
import { jobList } from "../parts/jobs.js";
import { nothingLeft, planDetails, planReplay, startButton } from "../parts/plan.js";
import { Region, load } from "../parts/region.js";
import { may, vhosts } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params } from "../links.js" */
/** @import { Suggestion } from "../parts/failed_in.js" */

const targets = [["queue", "Copy to a queue"], ["original_exchange", "Copy to original exchanges"], ["back_from", "Move dead letters back"]];

/** @type {Page} */
export function replay(params, signal) {
  const outcome = new Region(signal);
  // A selection without a virtual host is one over all of them.
  const needsVHost = !params.vhost && vhosts().length > 1 && hasFilter(params) && !params.target && !params.to;
  const suggests = hasFilter(params) && !params.target && !params.to && !needsVHost;
  /** @param {Task} task */
  const withSuggestion = async (task) => {
    // The user may lack the permission to read history, and can still name a target.
    const { why, ...target } = await suggestTarget(task, { ...params, vhost: params.vhost || vhosts()[0] }).catch(() => /** @type {Suggestion} */ ({}));
    return [why && notice("info", "", why), choice({ ...params, ...target }, outcome)];
  };
  return [
    heading("Replay", "Send past messages again. Nothing is sent until you have seen the preview."),
    needsVHost && notice("warn", "This selection covers all virtual hosts", "A replay works in one at a time. Choose it below, and replay any others afterwards."),
    suggests ? load(signal, withSuggestion) : choice(params, outcome, needsVHost),
    outcome.node,
    card("Replays", jobList(signal)),
  ];
}

/** @param {Params} params @param {Region} outcome */
function choice(params, outcome, needsVHost = false) {
  /** @type {HTMLFormElement} */
  const element = form({ class: "card" }, (values) => preview(values, element, outcome),
    h("h2", {}, "Messages with an event that matches"), filterFields(params, needsVHost ? "any" : "one"),
    fields(
      select("With no filter", "all", params, [["", "Only preview"], ["true", "Replay all history"]]),
      select("If a replay has sent it there", "again", params, [["", "Leave it out"], ["true", "Send it again"]])),
    h("h2", {}, "Where they go"),
    fields(
      select("Target", "target", params, targets), input("Target queue", "to", params, { required: true }),
      input("Take the originals off queue", "remove_from", params, { placeholder: "None" }),
      input("Name of the replay", "name", params, { placeholder: "Optional" }),
      input("Messages a second", "rate", params, { type: "number", min: 1, placeholder: "No limit" })),
    submit("Preview"));
  const [target, to, removeFrom, vhost] = ["target", "to", "remove_from", "vhost"]
    .map((name) => /** @type {HTMLInputElement} */ (element.elements.namedItem(name)));
  vhost.required = true;
  const updateTargetFields = () => {
    to.disabled = target.value === "original_exchange";
    removeFrom.disabled = target.value === "back_from";
    removeFrom.parentElement?.toggleAttribute("hidden", removeFrom.disabled);
    to.previousElementSibling?.replaceChildren(target.value === "back_from" ? "Dead-letter queue" : "Target queue");
  };
  updateTargetFields();
  element.addEventListener("input", () => {
    updateTargetFields();
    outcome.clear();
  });
  return element;
}

/** @param {Params} values @param {HTMLFormElement} element @param {Region} outcome */
function preview(values, element, outcome) {
  replaceAddress("replay", values);
  const { vhost = "", target, to, remove_from, name, rate, all, again } = values;
  const moves = target === "back_from" || Boolean(remove_from);
  const where = target === "back_from" ? { back_from: to } : target === "original_exchange" ? { to_original_exchange: "true" } : { to };
  // The broker cannot detect a missing filter, since the request has an "until".
  const needsAll = !hasFilter(values) && !moves && all !== "true";
  return outcome.show(async (task) => {
    const until = values.until || (moves ? undefined : await present(task, vhost));
    const { plan, start } = await planReplay(task, filterOf({ ...values, until }), { ...where, remove_from, name, rate, all, again });
    /** @param {Task} task */
    const begin = async (task) => {
      const { executed, name, selected } = await start(task);
      return executed ? notice("good", `Replay ${name} has begun`, `It sends ${pluralize(selected, "message")}, and continues if you leave this page.`) : nothingLeft();
    };
    return card("Preview", planDetails(plan), plan.selected > 0 && (needsAll
      ? notice("warn", "There is no filter", 'Add one, or choose "Replay all history" and preview again.')
      : startButton(`Replay ${pluralize(plan.selected, "message")}`, element, outcome, begin)));
  });
}

/** @param {Params} values */
const hasFilter = (values) => Object.keys(filterOf(values)).some((name) => name !== "vhost" && values[name]?.trim());

/**
 * The end of the log as an absolute point, so that the replay finds what the preview found.
 * @param {Task} task @param {string} vhost
 */
async function present(task, vhost) {
  return may("history", vhost) ? String((await queryHistory(task, "state", { vhost }))[0].record) : new Date().toISOString();
}
