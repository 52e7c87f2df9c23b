// How groups of failed messages are shown.
import { h } from "../dom.js";
import { bytes, duration, number, plain } from "../format.js";
import { messageLink } from "../links.js";
import { aside, badge } from "./blocks.js";
import { explain } from "./narrate.js";
import { peekButton } from "./peek.js";

/** @import { Content } from "../dom.js" */

/** @param {Api.FailureGroup[]} groups */
export const total = (groups) => groups.reduce((sum, g) => sum + g.count, 0);

/** The times of the first and the last failure, in milliseconds. @param {Api.FailureGroup[]} groups */
export function span(groups) {
  const times = groups.flatMap((g) => [g.oldest, g.newest].flatMap((time) => (time ? Date.parse(time) : [])));
  return { oldest: Math.min(...times), newest: Math.max(...times) };
}

/** @param {number} time */
export const age = (time) => (Number.isFinite(time) ? `${duration(Math.max(1, Math.round((Date.now() - time) / 1000)) * 1000)} ago` : "unknown");

/** Says why and where a group's messages failed, as far as they are grouped by that. @param {Api.FailureGroup} g */
export function describe(g) {
  if (g.kind === "other") return "in smaller groups, which are too many to list";
  const cause = g.cause === "maxlen" ? "over the length limit" : explain(g.cause ?? "failed");
  return `${cause}${g.source ? ` in ${g.source}` : ""}${g.kind === "unreadable" ? ", with headers that cannot be read" : ""}`;
}

/** @param {Api.FailureGroup[]} groups @param {(g: Api.FailureGroup, title: string) => Content} controls */
export function groupList(groups, controls) {
  const all = total(groups);
  return h("ul", { class: "groups" }, groups.map((g) => {
    const why = describe(g).replace(/^./, (c) => c.toUpperCase());
    const headers = Object.entries(g.headers ?? {}).map(([name, value]) => (value === null ? `no ${name} header` : `${name}: ${plain(value)}`));
    const title = [why, ...headers].join(", ");
    const [oldest, newest] = Object.values(span([g])).map(age);
    return h("li", { "aria-label": title },
      h("div", { class: g.filter ? "bad" : "plain" }, h("p", { class: "count" }, number(g.count)), h("progress", { value: g.count, max: all, "aria-label": "Share of the failures" })),
      h("div", { class: "stack" },
        h("h3", {}, why, g.parked ? [" ", badge("warn", g.parked === g.count ? "parked" : `${number(g.parked)} parked`)] : []),
        headers.map((text) => h("p", {}, h("code", {}, text))),
        aside(g.oldest && (oldest === newest ? `Failed ${oldest} · ` : `First ${oldest}, last ${newest} · `), bytes(g.bytes)),
        h("div", { class: "row samples" }, g.samples?.map((m) => h("span", {}, messageLink(m), peekButton(m, g.queue))))),
      h("div", { class: "row actions" }, controls(g, title)));
  }));
}
