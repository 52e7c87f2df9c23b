import { get } from "../api.js";
import { flags, pairs, rate } from "../format.js";
import { action, exchangeLink, queueLink } from "../links.js";
import { card, facts, heading } from "../parts/blocks.js";
import { listFilter, listing } from "../parts/listing.js";
import { live } from "../parts/region.js";
import { defaultVHost } from "../session.js";

/** @import { Page } from "../links.js" */
/** @import { Column } from "../parts/table.js" */

/** @param {Api.Exchange} x */
const flagsOf = (x) => flags({ durable: x.durable, "auto-delete": x.auto_delete, internal: x.internal });

/** @type {Column<Api.Exchange>[]} */
const exchangeColumns = [
  { title: "Exchange", sort: "name", cell: (x) => exchangeLink(x.vhost, x.name) },
  { title: "Virtual host", sort: "vhost", cell: (x) => x.vhost },
  { title: "Type", sort: "type", cell: (x) => x.type },
  { title: "Flags", cell: flagsOf },
  { title: "In", numeric: true, sort: "message_stats.publish_in_details.rate", cell: (x) => rate(x.message_stats.publish_in_details) },
  { title: "Out", numeric: true, sort: "message_stats.publish_out_details.rate", cell: (x) => rate(x.message_stats.publish_out_details) },
];

/** @type {Column<Api.Binding>[]} */
export const bindingColumns = [
  { title: "From", sort: "source", cell: (b) => exchangeLink(b.vhost, b.source) },
  { title: "Routing key", sort: "routing_key", cell: (b) => b.routing_key },
  { title: "To", sort: "destination", cell: (b) => [`${b.destination_type} `, (b.destination_type === "queue" ? queueLink : exchangeLink)(b.vhost, b.destination)] },
  { title: "Virtual host", sort: "vhost", cell: (b) => b.vhost },
  { title: "Arguments", cell: (b) => pairs(b.arguments) },
];

/** @type {Page} */
export const exchanges = (_, signal) => [
  heading("Exchanges", "", listFilter("Name")),
  listing(signal, ["exchanges"], exchangeColumns, "You have no virtual host."),
];

/** @type {Page} */
export const exchange = ({ vhost = defaultVHost(), name = "amq.default" }, signal) => [
  heading(name, `An exchange in the virtual host ${vhost}`,
    action("Events", "search", { vhost, exchange: name, since: "1h" }),
    action("Publish", "publish", { vhost, exchange: name })),
  live(signal, async (task) => {
    const x = /** @type {Api.Exchange} */ (await get(task, ["exchanges", vhost, name]));
    return card("", facts({
      Type: x.type, Flags: flagsOf(x), Arguments: pairs(x.arguments),
      In: rate(x.message_stats.publish_in_details), Out: rate(x.message_stats.publish_out_details),
    }));
  }),
  listing(signal, ["exchanges", vhost, name, "bindings", "source"], bindingColumns, "Nothing is bound to it."),
];

/** @type {Page} */
export const bindings = (_, signal) => [
  heading("Bindings", "", listFilter("Destination")),
  listing(signal, ["bindings"], bindingColumns, "There are no bindings yet."),
];
