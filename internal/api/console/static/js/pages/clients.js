import { h } from "../dom.js";
import { duration, number, pluralize, rate } from "../format.js";
import { link, queueLink } from "../links.js";
import { badge, heading, notice } from "../parts/blocks.js";
import { changeButton, deletion } from "../parts/change.js";
import { listFilter, listing } from "../parts/listing.js";
import { isAdministrator, me } from "../session.js";

/** @import { Content } from "../dom.js" */
/** @import { Page } from "../links.js" */
/** @import { Column } from "../parts/table.js" */

/** @param {string} connection Its name, which is both ends' addresses. */
const clientAddress = (connection) => connection.split(" -> ")[0];

/** @type {Column<Api.Holding>[]} */
const holdingColumns = [
  { title: "Unacked", numeric: true, sort: "messages_unacknowledged", cell: (c) => c.messages_unacknowledged },
  { title: "Acks", numeric: true, sort: "message_stats.ack_details.rate", cell: (c) => rate(c.message_stats.ack_details) },
  { title: "Longest hold", numeric: true, sort: "longest_hold_ms", cell: (c) => (c.messages_unacknowledged > 0 ? duration(c.longest_hold_ms) : "") },
];

/** @param {AbortSignal} page @param {string} text @param {string} connection @param {string} user @param {string | null} name */
function closeButton(page, text, connection, user, name) {
  const title = `Close the connection ${name ? `${name} ` : ""}from ${clientAddress(connection)}`;
  return (user === me.name || isAdministrator()) && changeButton(page, text, title, deletion(["connections", connection], { verb: "Close the connection" }));
}

/** @param {AbortSignal} page @returns {Column<Api.Connection>[]} */
const connectionColumns = (page) => [
  { title: "Client", sort: "user_provided_name", cell: (c) => [c.user_provided_name && h("div", {}, c.user_provided_name), h("div", { class: "faint" }, clientAddress(c.name), c.ssl_protocol && ` ${c.ssl_protocol}`)] },
  { title: "State", sort: "stuck", cell: (c) => (c.stuck ? badge("bad", "stuck") : badge(c.state === "running" ? "good" : "bad", c.state)) },
  { title: "User", sort: "user", cell: (c) => link(c.user, "search", { vhost: c.vhost, user: c.user, since: "1h" }) },
  { title: "Virtual host", sort: "vhost", cell: (c) => c.vhost },
  { title: "Channels", numeric: true, sort: "channels", cell: (c) => c.channels },
  ...holdingColumns,
  { title: "Open for", numeric: true, cell: (c) => duration(Math.max(0, Date.now() - c.connected_at)) },
  { title: "Change", cell: (c) => closeButton(page, "Close", c.name, c.user, c.user_provided_name) },
];

/** @param {AbortSignal} page @returns {Column<Api.Consumer>[]} */
export const consumerColumns = (page) => [
  { title: "Consumer", sort: "consumer_tag", cell: (c) => link(c.consumer_tag, "search", { vhost: c.queue.vhost, consumer: c.consumer_tag, since: "1h" }) },
  { title: "State", sort: "stuck", cell: (c) => (c.stuck ? badge("bad", "stuck") : c.active ? badge("good", "active") : badge("plain", "waiting")) },
  { title: "Queue", sort: "queue.name", cell: (c) => queueLink(c.queue.vhost, c.queue.name) },
  { title: "Virtual host", sort: "queue.vhost", cell: (c) => c.queue.vhost },
  { title: "Client", cell: ({ channel_details: d }) => `${d.user_provided_name ? `${d.user_provided_name}, ` : ""}${d.user} at ${clientAddress(d.connection_name)}` },
  { title: "Prefetch", numeric: true, sort: "prefetch_count", cell: (c) => (c.ack_required ? c.prefetch_count || "no limit" : "auto-ack") },
  ...holdingColumns,
  { title: "Change", cell: ({ channel_details: d }) => closeButton(page, "Disconnect", d.connection_name, d.user, d.user_provided_name) },
];

/** @param {Api.Consumer[]} stuck @param {Content} advice */
export function stuckNotice(stuck, advice) {
  const [first] = stuck;
  return stuck.length > 0 && notice("bad", `${pluralize(stuck.length, "consumer")} ${stuck.length === 1 ? "is" : "are"} stuck`,
    `${first.channel_details.user_provided_name || first.consumer_tag} has ${number(first.messages_unacknowledged)} unacked from ${first.queue.name}, `,
    `and has settled none for ${duration(first.silent_ms)}. `, advice);
}

/** @type {Page} */
export const connections = (_, signal) => [
  heading("Connections"),
  listFilter(),
  listing(signal, ["connections"], connectionColumns(signal), "No client that you may see is connected."),
];

/** @type {Page} */
export const consumers = (_, signal) => [
  heading("Consumers", "A stuck consumer has unacked messages, and has settled none for much longer than is usual on its queue."),
  listFilter(),
  listing(signal, ["consumers"], consumerColumns(signal), "Nobody is consuming."),
];
