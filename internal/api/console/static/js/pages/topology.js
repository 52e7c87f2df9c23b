// A virtual host's definitions at a moment, and how they have changed.
import { queryHistory } from "../api.js";
import { h } from "../dom.js";
import { flags, number, pairs } from "../format.js";
import { exchangeLink, href, link, navigate, queueLink } from "../links.js";
import { aside, badge, card, heading, pager, time } from "../parts/blocks.js";
import { fields, form, input, select, submit, vhostSelect } from "../parts/form.js";
import { explain, who } from "../parts/narrate.js";
import { load } from "../parts/region.js";
import { table } from "../parts/table.js";
import { defaultVHost, isAdministrator } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Content } from "../dom.js" */
/** @import { Page, Params } from "../links.js" */
/** @import { Tone } from "../parts/blocks.js" */
/** @import { Column } from "../parts/table.js" */

/** The rows of one table on one page. */
const pageSize = 200;

/** @type {Record<string, Tone>} */
const tones = { added: "good", removed: "bad", changed: "warn" };

/** @type {Page} */
export function topology(given, signal) {
  /** @type {Params & { vhost: string }} */
  const params = { ...given, vhost: given.vhost ?? defaultVHost() };
  const moment = { placeholder: "15m, 14:03 or a record" };
  return [
    heading("Topology", "The queues, exchanges, bindings and policies at any moment, and who has changed them."),
    form({ class: "card" }, (values) => navigate("topology", values),
      fields(
        vhostSelect(params, "one"), input("As it was at", "at", params, { placeholder: "Now" }),
        input("Changes since", "since", params, moment), input("Changes until", "until", params, { placeholder: "Now" }),
        select("List", "every", params, [["", "What differs"], ["true", "Every change"]]), input("Containing", "text", params)),
      submit("Show")),
    params.since ? load(signal, (task) => changes(task, params)) : aside("To see what has changed, say since when: ",
      [["1h", "the last hour"], ["1d", "the last day"]].map(([since, text], i) => [i > 0 && " or ", link(text, "topology", { ...params, since })]), "."),
    load(signal, (task) => definitions(task, params)),
  ];
}

/**
 * One page of the rows that contain the page's text. The parameter "skip_KIND" counts those on earlier pages.
 * @template T
 * @param {Params} params @param {string} kind @param {Column<T>[]} columns @param {T[]} all @param {string} ifEmpty
 */
function paged(params, kind, columns, all, ifEmpty) {
  const text = params.text?.toLowerCase();
  /** @type {(value: unknown) => boolean} */
  const contains = (value) => (value && typeof value === "object" ? Object.values(value).some(contains) : String(value).toLowerCase().includes(text ?? ""));
  const rows = text ? all.filter(contains) : all;
  const name = `skip_${kind}`;
  const skip = Math.max(0, Math.floor(Number(params[name])) || 0);
  const to = (/** @type {number} */ n) => href("topology", { ...params, [name]: n > 0 ? n : undefined });
  return [
    table(columns, rows.slice(skip, skip + pageSize), all.length > 0 ? "None contains that text." : ifEmpty),
    pager(`${number(skip + 1)} to ${number(Math.min(skip + pageSize, rows.length))} of ${number(rows.length)}`, {
      [`Earlier ${kind}`]: skip > 0 && to(skip - pageSize), [`More ${kind}`]: skip + pageSize < rows.length && to(skip + pageSize),
    }),
  ];
}

/** @param {Task} task @param {Params & { vhost: string }} params */
async function changes(task, params) {
  const { vhost, since, until, every } = params;
  // A query for one virtual host has no users and permissions, which an administrator sees too.
  const all = await queryHistory(task, "definitions-diff", { vhost: isAdministrator() ? undefined : vhost, since, until, every });
  return card("Changes", paged(params, "changes", [
    { title: "Change", cell: (c) => badge(tones[c.change], c.change) },
    { title: "What", cell: (c) => [h("span", { class: "faint" }, `${c.kind.replace(/[_-]/g, " ")} `), c.kind === "binding" ? c.name.replace(" -> ", " → ") : c.name] },
    { title: "Values", cell: values },
    { title: "By", cell: (c) => [c.operator ?? (c.connection ? who(c) : "the broker"), c.reason && c.reason !== "requested" && ` (${explain(c.reason)})`] },
    { title: "When", cell: (c) => link(time(c.time), "topology", { ...params, at: c.record }) },
  ], all.filter((c) => (c.vhost ?? vhost) === vhost).reverse(), "Nothing differs."));
}

/** @param {Api.Table | undefined} object @returns {[string, string][]} Its values as JSON, by their paths. */
function flatten(object, prefix = "") {
  return Object.entries(object ?? {}).flatMap(([name, value]) => (value && typeof value === "object" && !Array.isArray(value)
    ? flatten(/** @type {Api.Table} */ (value), `${prefix}${name}.`)
    : [/** @type {[string, string]} */ ([prefix + name, JSON.stringify(value)])]));
}

/** @param {Api.DefinitionChange} c @returns {Content} */
function values(c) {
  const [before, after] = [new Map(flatten(c.old)), new Map(flatten(c.new))];
  const inName = (/** @type {string} */ path) => c.kind === "binding" && ["source", "destination", "destination_type"].includes(path);
  // A flag that is off says nothing about what has been added or removed.
  const telling = (/** @type {string} */ path) => before.get(path) !== after.get(path) && (c.change === "changed" || (before.get(path) ?? after.get(path)) !== "false");
  return h("div", { class: "values" },
    [...new Set([...before.keys(), ...after.keys()])].sort().filter((path) => telling(path) && !inName(path)).map((path) => h("div", {}, `${path}: `,
      before.has(path) && h("del", { class: "bad" }, before.get(path)), before.has(path) && after.has(path) && " → ", after.has(path) && h("ins", { class: "good" }, after.get(path)))),
    c.password_changed && h("div", {}, "a new password"));
}

/** @param {Task} task @param {Params & { vhost: string }} params */
async function definitions(task, params) {
  const { vhost, at } = params;
  const [{ record, time: then, definitions: d }] = await queryHistory(task, "definitions", { vhost, at });
  return [
    h("h2", {}, at ? [`As it was after record ${record}, of `, time(then)] : "As it is now"),
    card("Bindings", paged(params, "bindings", [
      { title: "From", cell: (b) => exchangeLink(vhost, b.source) },
      { title: "To", cell: (b) => [h("span", { class: "faint" }, `${b.destination_type} `), (b.destination_type === "queue" ? queueLink : exchangeLink)(vhost, b.destination)] },
      { title: "Key", cell: (b) => h("code", {}, b.routing_key) },
      { title: "Arguments", cell: (b) => pairs(b.arguments) },
    ], d.bindings, "No bindings.")),
    card("Queues", paged(params, "queues", [
      { title: "Name", cell: (q) => queueLink(vhost, q.name) },
      { title: "Features", cell: (q) => flags({ durable: q.durable, "auto-delete": q.auto_delete }) },
      { title: "Arguments", cell: (q) => pairs(q.arguments) },
    ], d.queues, "No queues, apart from any exclusive or server-named ones.")),
    card("Exchanges", paged(params, "exchanges", [
      { title: "Name", cell: (x) => exchangeLink(vhost, x.name) },
      { title: "Type", cell: (x) => x.type },
      { title: "Features", cell: (x) => flags({ durable: x.durable, "auto-delete": x.auto_delete, internal: x.internal }) },
      { title: "Arguments", cell: (x) => pairs(x.arguments) },
    ], d.exchanges, "Only the standard exchanges.")),
    card("Policies", paged(params, "policies", [
      { title: "Name", cell: (p) => p.name },
      { title: "Pattern", cell: (p) => h("code", {}, p.pattern) },
      { title: "Applies to", cell: (p) => p["apply-to"] },
      { title: "Priority", numeric: true, cell: (p) => p.priority },
      { title: "Definition", cell: (p) => pairs(p.definition) },
    ], d.policies, "No policies.")),
    d.parameters.length > 0 && card("Operator policies and limits", paged(params, "parameters", [
      { title: "Kind", cell: (p) => p.component },
      { title: "Name", cell: (p) => p.name },
      { title: "Value", cell: (p) => pairs(p.value) },
    ], d.parameters, "")),
  ];
}
