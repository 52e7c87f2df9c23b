// What queues hold that has failed, grouped by why and where, with a retry or a discard for each group.
import { queryHistory } from "../api.js";
import { button, h } from "../dom.js";
import { number, plain, pluralize, timeOfDay } from "../format.js";
import { action, encode, href, link, messageLink, navigate, replaceAddress } from "../links.js";
import { aside, card, empty, figures, heading, pager, time } from "../parts/blocks.js";
import { discard } from "../parts/discard.js";
import { age, describe, groupList, span, total } from "../parts/failure_groups.js";
import { form, input } from "../parts/form.js";
import { jobCard } from "../parts/jobs.js";
import { listFilter } from "../parts/listing.js";
import { failureOf, stateBadge } from "../parts/messages.js";
import { peekButton } from "../parts/peek.js";
import { Region, live } from "../parts/region.js";
import { decode, retryDialog } from "../parts/retry.js";
import { table } from "../parts/table.js";
import { defaultVHost, may } from "../session.js";

/** @import { Task } from "../api.js" */
/** @import { Content } from "../dom.js" */
/** @import { Page, Params, Query } from "../links.js" */

const defaultGrouping = "cause,source";
const groupings = { [defaultGrouping]: "Cause and source", cause: "Cause", source: "Source queue" };
const pageSize = 100;
/** How many retries the page follows, and how many messages it reads for their headers' names. */
const [maxRetries, maxHeaderSamples] = [3, 8];
/** The headers that tell where a message has been, which cause and source already do, or that differ for each message. */
const bookkeeping = /^(x-death|x-(first|last)-death-.*|x-spoor-(copy-of|original)|traceparent|tracestate)$/;

/** @type {Page} */
export const failures = (params, signal) => (params.queue ? new QueueFailures(params, signal).content() : allQueues(params, signal));

/**
 * Repeats a query that takes time in proportion to a backlog, so that it uses at most a tenth of the time.
 * @param {AbortSignal} signal @param {(task: Task) => Promise<Content>} work @param {() => boolean} isDue
 */
function paced(signal, work, isDue = () => true) {
  let next = 0;
  const timed = async (/** @type {Task} */ task) => {
    const start = performance.now();
    return work(task).finally(() => (next = start + 10 * (performance.now() - start)));
  };
  return live(signal, timed, () => performance.now() > next && isDue());
}

/** @type {Page} */
function allQueues({ vhost, filter = "" }, signal) {
  const matches = (/** @type {Api.FailureGroup} */ g) => [g.queue, g.vhost, describe(g)].some((text) => text.toLowerCase().includes(filter.toLowerCase()));
  const work = async (/** @type {Task} */ task) => {
    const groups = await queryHistory(task, "failures", { vhost });
    /** @type {Map<string, Api.FailureGroup[]>} */
    const byQueue = new Map();
    for (const g of groups) {
      const key = JSON.stringify([g.vhost, g.queue]);
      byQueue.set(key, [...(byQueue.get(key) ?? []), g]);
    }
    const queues = [...byQueue.values()].filter((all) => all.some(matches)).sort((a, b) => total(b) - total(a));
    return table([
      { title: "Queue", cell: ([g]) => link(g.queue, "failures", { vhost: g.vhost, queue: g.queue }) },
      { title: "Failed", numeric: true, cell: total },
      { title: "Why", cell: (all) => [all.slice(0, 3).map((g) => h("p", { class: "why" }, `${number(g.count)} ${describe(g)}`)), all.length > 3 && aside(`and ${pluralize(all.length - 3, "other group")}`)] },
      { title: "Oldest", numeric: true, cell: (all) => age(span(all).oldest) },
      { title: "Newest", numeric: true, cell: (all) => age(span(all).newest) },
      { title: "Virtual host", cell: ([g]) => g.vhost },
    ], queues, groups.length > 0 ? `Nothing matches "${filter}".` : `No queue${vhost ? ` in ${vhost}` : ""} holds a dead letter or a parked message.`);
  };
  return [heading("Failures", "The queues that hold dead letters or parked messages now. Choose one to retry or discard them."), listFilter(), card("", paced(signal, work))];
}

/** One queue's groups, or the messages of one of them. */
class QueueFailures {
  /** @type {Params & { vhost: string, queue: string }} */
  #params;
  #signal;
  #retries = h("div", { class: "stack" });
  #result = h("div", { class: "stack" });
  #showing = new AbortController();
  /** @type {Api.FailureGroup[]} */
  #groups = [];

  /** @param {Params} params @param {AbortSignal} signal */
  constructor({ vhost = defaultVHost(), queue = "", ...params }, signal) {
    this.#params = { ...params, vhost, queue };
    this.#signal = signal;
  }

  content() {
    const { vhost, queue, group, title, retries } = this.#params;
    this.#retries.append(...(retries?.split("\n") ?? []).map((name) => jobCard(this.#signal, name)));
    this.#show();
    const back = group ? action("All groups", "failures", this.#address({})) : action("All queues", "failures", {});
    return [
      heading(`Failures in ${queue}`, group ? (title ?? "") : `What it holds now, in the virtual host ${vhost}.`, back, action("The queue", "queue", { vhost, name: queue })),
      this.#retries, !group && this.#chooser(), this.#result,
    ];
  }

  /** The address of the groups, with some changes. @param {Query} changes */
  #address(changes) {
    const { vhost, queue, by, search, retries } = this.#params;
    return { vhost, queue, by, search, retries, ...changes };
  }

  /**
   * Each read of headers or bodies is logged, so it is not repeated unasked.
   * @param {number} settling For how many milliseconds it is, because an action is still changing the queue.
   */
  #show(settling = 0) {
    const { by = "", search, group } = this.#params;
    const logged = group ? readsPayloads(decode(group)) : by.includes("header:") || Boolean(search);
    const until = performance.now() + settling;
    this.#showing.abort();
    this.#showing = new AbortController();
    const work = async (/** @type {Task} */ task) => [
      logged && h("div", { class: "row" }, button("Refresh", () => this.#show()), aside(`As of ${timeOfDay(Date.now())}. It is not live, since the log notes each read of payloads.`)),
      await (group ? this.#messages(task, decode(group)) : this.#grouped(task)),
    ];
    this.#result.replaceChildren(paced(AbortSignal.any([this.#signal, this.#showing.signal]), work, () => !logged || performance.now() < until));
  }

  #chooser() {
    const { vhost, by = defaultGrouping } = this.#params;
    const headers = new Region(this.#signal);
    const chosen = { ...groupings, ...(by in groupings ? {} : { [by]: by.replace(`${defaultGrouping},`, "").replaceAll("header:", "Header ") }) };
    const refusal = lacks(["payloads"], vhost);
    return card("",
      h("div", { class: "row apart" },
        h("div", { class: "row chips", role: "group", "aria-label": "Group by" }, aside("Group by"),
          Object.entries(chosen).map(([value, text]) => h("a", { href: href("failures", this.#address({ by: value })), "aria-current": value === by && "true" }, text)),
          button("A header…", () => headers.show((task) => this.#headerChoices(task)), { disabled: Boolean(refusal) })),
        !refusal && form({ class: "row" }, ({ search }) => navigate("failures", this.#address({ search })),
          input("Only those that mention", "search", this.#params, { type: "search", placeholder: "Id, header or body" }), h("button", {}, "Filter"))),
      refusal && aside(`Grouping by a header, searching and Peek need ${refusal}.`), headers.node);
  }

  /** Offers the headers of a few messages, from as many groups as possible. @param {Task} task */
  async #headerChoices(task) {
    const samples = [0, 1, 2].flatMap((i) => this.#groups.flatMap((g) => g.samples?.[i] ?? [])).slice(0, maxHeaderSamples);
    /** @type {Api.Table} */
    let seen = {};
    for (const { message } of samples) {
      const [content] = await queryHistory(task, "contents", { message });
      seen = { ...content.headers, ...seen };
    }
    const address = (/** @type {string} */ name) => this.#address({ by: `${defaultGrouping},header:${name}` });
    const offered = Object.keys(seen).filter((name) => !bookkeeping.test(name)).sort();
    return [
      table([
        { title: "Header", cell: (name) => link(name, "failures", address(name)) },
        { title: `For example, from ${pluralize(samples.length, "sample")}`, cell: (name) => h("code", {}, plain(seen[name]).slice(0, 120)) },
      ], offered, "The samples have no headers of their own."),
      form({ class: "row" }, ({ header = "" }) => navigate("failures", address(header)), input("Another header", "header", {}, { required: true }), h("button", {}, "Group")),
    ];
  }

  /** @param {Task} task */
  async #grouped(task) {
    const { vhost, queue, by, search } = this.#params;
    const all = await queryHistory(task, "failures", { vhost, queue, by, search });
    const groups = (this.#groups = all.filter((g) => g.kind !== "not_failed"));
    const healthy = total(all) - total(groups);
    const others = healthy > 0 && aside(`It also holds ${pluralize(healthy, search ? "matching message" : "message")} that did not fail.`);
    if (groups.length === 0) return card("", empty(search ? "No failed message mentions that." : "It holds no dead letter and no parked message."), others);
    const { oldest, newest } = span(groups);
    const controls = (/** @type {Api.FailureGroup} */ g, /** @type {string} */ title) => g.filter !== undefined && [
      action("List", "failures", this.#address({ group: g.filter, title })), this.#buttons(decode(g.filter), title)];
    return [
      figures({ "Failed messages": number(total(groups)), Groups: number(groups.length), Oldest: age(oldest), Newest: age(newest) }),
      card("Groups", this.#refusals(), groupList(groups, controls), others),
    ];
  }

  /** @param {Task} task @param {Query} filter */
  async #messages(task, filter) {
    const { vhost, queue, group, title, after } = this.#params;
    const found = await queryHistory(task, "messages", { ...filter, vhost, queue, after, limit: pageSize + 1 });
    const messages = found.slice(0, pageSize);
    const page = (/** @type {Query} */ query) => href("failures", this.#address({ group, title, ...query }));
    return card("",
      h("div", { class: "row apart" }, h("h2", {}, "Messages"), messages.length > 0 && h("div", { class: "row" }, this.#buttons(filter, "the whole group", " all"))),
      this.#refusals(),
      pager(after ? `These are ${number(messages.length)} later ones.` : `These are the first ${pageSize}.`,
        { "First messages": Boolean(after) && page({}), "Next messages": found.length > pageSize && page({ after: messages.at(-1)?.cursor }) }, "more-messages"),
      table([
        { title: "Message", cell: messageLink },
        { title: "Failed", cell: (m) => m.failed_at && time(m.failed_at) },
        { title: "Why", cell: (m) => h("p", { class: "why" }, failureOf(m)) },
        { title: "State", cell: stateBadge },
        { title: "Actions", numeric: true, cell: (m) => h("div", { class: "row actions" }, peekButton(m, queue), this.#buttons({ ...filter, message: m.message }, `#${m.message}`)) },
      ], messages, "None of the group's messages is here now."));
  }

  #refusals() {
    return [["Retry", "replay"], ["Discard", "discard"]].map(([verb, power]) => {
      const refusal = lacks([power], this.#params.vhost);
      return refusal && aside(`${verb} needs ${refusal}.`);
    });
  }

  /** @param {Query} selection @param {string} name @param {string} suffix */
  #buttons(selection, name, suffix = "") {
    const { vhost, queue } = this.#params;
    const filter = { ...selection, vhost, queue };
    /** @param {string} verb @param {string} power @param {() => Promise<unknown>} act */
    const control = (verb, power, act) => {
      const refusal = lacks(readsPayloads(filter) ? [power, "payloads"] : [power], vhost);
      // A refresh keeps a button, with its listener, only while its attributes stay the same.
      return button(verb + suffix, act, { "aria-label": `${verb} ${name}`, "data-filter": encode(filter).toString(), disabled: Boolean(refusal), title: refusal && `It needs ${refusal}.` });
    };
    return [
      control("Retry", "replay", async () => this.#follow(await retryDialog(this.#signal, { vhost, queue, filter }))),
      control("Discard", "discard", async () => (await discard(this.#signal, filter)) && this.#show()),
    ];
  }

  /** Shows how a retry goes, and keeps it in the address. @param {string | undefined} job */
  #follow(job) {
    if (!job || this.#signal.aborted) return;
    this.#params.retries = [job, ...(this.#params.retries?.split("\n") ?? [])].slice(0, maxRetries).join("\n");
    replaceAddress("failures", this.#params);
    this.#retries.prepend(jobCard(this.#signal, job));
    this.#retries.children.item(maxRetries)?.remove();
    this.#retries.scrollIntoView({ block: "nearest" });
    this.#show(5000);
  }
}

/** @param {Query} filter */
const readsPayloads = (filter) => "where" in filter || "search" in filter;

/** Names the first of these history permissions that the user lacks. @param {string[]} powers @param {string} vhost */
function lacks(powers, vhost) {
  const missing = powers.find((power) => !may(power, vhost));
  return missing && `the ${missing} permission in ${vhost}, which an administrator can grant`;
}
