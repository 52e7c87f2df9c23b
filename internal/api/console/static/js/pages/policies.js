import { get, send } from "../api.js";
import { h } from "../dom.js";
import { number, pairs, pluralize } from "../format.js";
import { action, exchangeLink, link, queueLink } from "../links.js";
import { aside, badge, heading, notice } from "../parts/blocks.js";
import { changeButton, requireNew } from "../parts/change.js";
import { fields, input, select, textarea, vhostSelect } from "../parts/form.js";
import { parseObject } from "../parts/json.js";
import { listFilter, listing } from "../parts/listing.js";
import { table } from "../parts/table.js";
import { isAdministrator, me } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Page, Params } from "../links.js" */
/** @import { Tone } from "../parts/blocks.js" */
/** @import { Step } from "../parts/confirm.js" */
/** @import { Column } from "../parts/table.js" */
/** @typedef {"policies" | "operator-policies"} Kind */

const targets = ["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"];
const shownMatches = 200;

/** @type {Record<Api.PolicyStatus, [Tone, string]>} */
const statuses = { applies: ["good", "applies"], outranked: ["plain", "outranked"], skipped: ["warn", "skipped"], released: ["warn", "no longer applies"] };

/** @param {Api.PolicyMatch} m */
function explain({ status, current, next, foreign_keys: keys }) {
  if (status === "skipped") return `${keys?.join(", ")} is not for this type of queue`;
  if (status === "applies") return current !== next && current && `in place of ${current}`;
  return next ? `${next} applies` : "no policy applies";
}

/** @param {string} vhost @param {Api.PolicyMatches} matches */
function matchTable(vhost, matches) {
  const counts = /** @type {Api.PolicyStatus[]} */ (Object.keys(statuses)).filter((status) => matches[status] > 0);
  const total = counts.reduce((sum, status) => sum + matches[status], 0);
  return [
    matches.dropped > 0 && notice("bad", `This drops ${pluralize(matches.dropped, "message")} at once`, "They are over the new max-length."),
    total > 0 && h("p", { class: "row" }, counts.map((status) => badge(statuses[status][0], `${statuses[status][1]}: ${number(matches[status])}`))),
    table([
      { title: "Matches", cell: (m) => [`${m.kind} `, (m.kind === "queue" ? queueLink : exchangeLink)(vhost, m.name)] },
      { title: "This policy", cell: (m) => badge(...statuses[m.status]) },
      { title: "Details", cell: explain },
    ], matches.items, "No queue or exchange matches."),
    total > matches.items.length && aside(`These are the first ${number(matches.items.length)} of ${number(total)}. spoor policy lists them all.`),
  ];
}

/** @param {Kind} kind @param {Params} given @param {boolean} isNew @returns {Step} */
function edit(kind, given, isNew) {
  const definition = textarea("Definition, as a JSON object", "definition", { rows: 4, required: true, placeholder: '{"max-length": 100000, "dead-letter-exchange": "dead"}' });
  definition.querySelector("textarea")?.append(given.definition ?? "");
  return {
    content: fields(
      isNew && [input("Name", "name", given, { required: true }), vhostSelect(given, "one")],
      input("Pattern", "pattern", given, { required: true, placeholder: "^orders\\." }),
      select("Apply to", "apply-to", given, targets.map((target) => [target, target])),
      input("Priority", "priority", { priority: "0", ...given }, { type: "number", required: true }),
      definition),
    verb: "Preview",
    act: (task, values) => preview(task, kind, { ...given, ...values }, isNew),
  };
}

/** @param {Task} task @param {Kind} kind @param {Params} values @param {boolean} isNew @returns {Promise<Step>} */
async function preview(task, kind, values, isNew) {
  const { vhost = "", name = "" } = values;
  const path = [kind, vhost, name];
  const definition = parseObject("definition", values.definition);
  const body = JSON.stringify({ pattern: values.pattern, "apply-to": values["apply-to"], priority: Number(values.priority), definition });
  if (isNew) await requireNew(task, path, `The policy ${name}`);
  const matches = /** @type {Api.PolicyMatches} */ (await send(task, "POST", [...path, "preview"], body, { limit: shownMatches }));
  const shortens = ["max-length-bytes", "max-age", "expires"].filter((key) => key in definition);
  return {
    content: [
      h("p", {}, h("code", {}, pairs(definition))),
      matchTable(vhost, matches),
      matches.applies > 0 && shortens.length > 0 && notice("warn", "", `${shortens.join(" and ")} can remove messages from these queues as soon as the policy is saved.`),
    ],
    verb: "Save", destroys: matches.dropped > 0, back: () => edit(kind, values, isNew),
    async act(task) {
      await send(task, "PUT", path, body);
    },
  };
}

/** @param {Kind} kind */
const canChange = (kind) => isAdministrator() || (kind === "policies" && me.tags.includes("policymaker"));

/** @param {AbortSignal} page @param {Kind} kind @param {Api.Policy} policy */
function buttons(page, kind, { vhost, name }) {
  const path = [kind, vhost, name];
  const matchesAt = async (/** @type {Task} */ task, /** @type {string[]} */ at) => matchTable(vhost, /** @type {Api.PolicyMatches} */ (await get(task, at, { limit: shownMatches })));
  return h("div", { class: "row" },
    changeButton(page, "Matches", `What the policy ${name} in ${vhost} matches`, async (task) => ({ content: await matchesAt(task, [...path, "matches"]) })),
    canChange(kind) && [
      changeButton(page, "Edit", `Edit the policy ${name} in ${vhost}`, async (task) => {
        const p = /** @type {Api.Policy} */ (await get(task, path));
        return edit(kind, { ...p, priority: String(p.priority), definition: JSON.stringify(p.definition, null, 2) }, false);
      }),
      changeButton(page, "Delete", `Delete the policy ${name} in ${vhost}`, async (task) => ({
        content: await matchesAt(task, ["impact", ...path]),
        verb: "Delete", destroys: true,
        async act(task) {
          await send(task, "DELETE", path);
        },
      })),
    ]);
}

/** @param {AbortSignal} page @param {Kind} kind @returns {Column<Api.Policy>[]} */
const columns = (page, kind) => [
  { title: "Policy", sort: "name", cell: (p) => p.name },
  { title: "Virtual host", sort: "vhost", cell: (p) => link(p.vhost, "queues", { vhost: p.vhost }) },
  { title: "Pattern", sort: "pattern", cell: (p) => h("code", {}, p.pattern) },
  { title: "Apply to", sort: "apply-to", cell: (p) => p["apply-to"] },
  { title: "Priority", numeric: true, sort: "priority", cell: (p) => p.priority },
  { title: "Definition", cell: (p) => pairs(p.definition) },
  { title: "Actions", cell: (p) => buttons(page, kind, p) },
];

/** @type {Page} */
export function policies({ vhost, operator }, signal) {
  const kind = operator ? "operator-policies" : "policies";
  const add = operator ? "Add an operator policy" : "Add a policy";
  return [
    heading(operator ? "Operator policies" : "Policies",
      operator ? "Bounds that no policy can lift." : "Of the policies that match a queue or an exchange, the one with the highest priority applies.",
      action(operator ? "Policies" : "Operator policies", "policies", { vhost, operator: operator ? undefined : "true" }),
      canChange(kind) && changeButton(signal, add, add, () => edit(kind, { vhost, "apply-to": "queues" }, true))),
    listFilter(),
    listing(signal, [kind], columns(signal, kind), "There are none."),
  ];
}
