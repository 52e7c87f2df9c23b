import { duration } from "../format.js";
import { link, queueLink } from "../links.js";
import { badge, heading } from "../parts/blocks.js";
import { listFilter, listing } from "../parts/listing.js";

/** @import { Page } from "../links.js" */
/** @import { Column } from "../parts/table.js" */

/** @param {string} connection Its name, which is both ends' addresses. */
const clientAddress = (connection) => connection.split(" -> ")[0];

/** @type {Column<Api.Connection>[]} */
const connectionColumns = [
  { title: "Client", sort: "name", cell: (c) => clientAddress(c.name) },
  { title: "Name", sort: "user_provided_name", cell: (c) => c.user_provided_name },
  { title: "User", sort: "user", cell: (c) => link(c.user, "search", { vhost: c.vhost, user: c.user, since: "1h" }) },
  { title: "Virtual host", sort: "vhost", cell: (c) => c.vhost },
  { title: "State", sort: "state", cell: (c) => badge(c.state === "running" ? "good" : "bad", c.state) },
  { title: "TLS", cell: (c) => c.ssl_protocol ?? "none" },
  { title: "Channels", numeric: true, sort: "channels", cell: (c) => c.channels },
  { title: "Open for", numeric: true, cell: (c) => duration(Math.max(0, Date.now() - c.connected_at)) },
];

/** @type {Column<Api.Consumer>[]} */
export const consumerColumns = [
  { title: "Consumer", sort: "consumer_tag", cell: (c) => link(c.consumer_tag, "search", { vhost: c.queue.vhost, consumer: c.consumer_tag, since: "1h" }) },
  { title: "Queue", sort: "queue.name", cell: (c) => queueLink(c.queue.vhost, c.queue.name) },
  { title: "Virtual host", sort: "queue.vhost", cell: (c) => c.queue.vhost },
  { title: "Client", cell: ({ channel_details: d }) => `${d.user} at ${clientAddress(d.connection_name)}` },
  { title: "State", cell: (c) => (c.active ? badge("good", "active") : badge("plain", "waiting")) },
  { title: "Acks", cell: (c) => (c.ack_required ? "manual" : "automatic") },
  { title: "Prefetch", numeric: true, sort: "prefetch_count", cell: (c) => c.prefetch_count || "no limit" },
];

/** @type {Page} */
export const connections = (_, signal) => [
  heading("Connections", "", listFilter("Address")),
  listing(signal, ["connections"], connectionColumns, "No client that you may see is connected."),
];

/** @type {Page} */
export const consumers = (_, signal) => [
  heading("Consumers"),
  listing(signal, ["consumers"], consumerColumns, "Nobody is consuming."),
];
