// One order across services, a message that missed its queue, and the change that caused that.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { Suite } from "./suite.js";

/** @import { ConfirmChannel, Options } from "amqplib" */

const trace = "4bf92f3577b34da6a3ce929d0e0e4736";
const traced = { traceparent: `00-${trace}-00f067aa0ba902b7-01` };

/** @param {ConfirmChannel} channel @param {string} key @param {Options.Publish} options */
async function publish(channel, key, options) {
  channel.publish("shop", key, Buffer.from("{}"), options);
  await channel.waitForConfirms();
}

/** Takes a queue's message, and works on it for a moment. @param {ConfirmChannel} channel @param {string} queue */
async function take(channel, queue) {
  const message = await channel.get(queue);
  assert.ok(message);
  await sleep(30);
  return message;
}

const suite = new Suite({
  async stage(broker) {
    const [shop, billing, bank, mailer] = await Promise.all(["shop", "billing", "bank", "mailer"].map((name) => broker.connect(name)));
    await shop.assertExchange("shop", "topic");
    await shop.assertQueue("dead");
    for (const [queue, key] of [["orders", "order.*"], ["charges", "charge"], ["replies", "reply"], ["mail", "mail"], ["invoices", "order.#"], ["audit", "order.craeted"]]) {
      await shop.assertQueue(queue, { deadLetterExchange: "", deadLetterRoutingKey: "dead" });
      await shop.bindQueue(queue, "shop", key);
    }
    await broker.api("PUT", "policies/%2F/limit", { pattern: "^orders$", definition: { "max-length": 1000 } });
    await billing.unbindQueue("invoices", "shop", "order.#");
    await publish(shop, "order.created", { messageId: "order-7", headers: traced });
    const order = await take(billing, "orders");
    await publish(billing, "charge", { messageId: "charge-7", headers: traced });
    billing.ack(order);
    const charge = await take(bank, "charges");
    await publish(bank, "mail", { messageId: "<b>receipt-7</b>" });
    await publish(bank, "reply", { messageId: "paid-7", correlationId: "charge-7" });
    bank.ack(charge);
    mailer.nack(await take(mailer, "mail"), false, true);
    mailer.reject(await take(mailer, "mail"), false);
    for (let i = 0; i < 1100; i++) shop.publish("shop", "nowhere", Buffer.from(""), { correlationId: "always" });
    await shop.waitForConfirms();
    await broker.api("PUT", "policies/%2F/limit", { pattern: "^orders$", definition: { "max-length": 10 } });
  },
});

suite.test("a message's flow is a tree with a bar for each wait and delivery", async (tab) => {
  await tab.visit("message", { message_id: "paid-7" });
  await tab.follow("Flow");
  await tab.sees(/order-7.*shop sent.*orders acked.*by billing.*charge-7 same trace.*<b>receipt-7<\/b> inferred from.*mail nacked.*mail rejected.*dead still waiting.*paid-7 correlation id names/);
  const items = await tab.page.getByRole("list", { name: "Messages" }).getByRole("listitem").all();
  assert.deepEqual(await Promise.all(items.map((item) => item.getAttribute("aria-level"))), ["1", "2", "3", "3"]);
  const starts = await Promise.all(items.map(async (item) => (await item.locator(".bar.published").boundingBox())?.x ?? 0));
  assert.ok(starts[0] < starts[1] && starts[1] < starts[2], String(starts));
  await tab.photograph("flow");

  await tab.page.getByLabel("Start from").selectOption("trace_id");
  await tab.fill({ Value: trace });
  await tab.leave(() => tab.press("Follow"));
  await tab.sees("Messages 4");
});

suite.test("a flow without end shows its first part, and says so", async (tab) => {
  await tab.visit("flow", { correlation_id: "always" });
  await tab.sees(/only a part of the flow.*Messages 1,000/);
});

suite.test("why not leads from a message to the change that made it miss a queue", async (tab) => {
  await tab.visit("message", { message_id: "order-7" });
  await tab.follow("Why not…");
  await tab.fill({ "Expected in queue": "audit" });
  await tab.leave(() => tab.press("Explain"));
  await tab.sees(/No binding matched.*"created" as word 2, where the binding has "craeted".*nearest/);
  await tab.fill({ "Expected in queue": "invoices" });
  await tab.leave(() => tab.press("Explain"));
  await tab.sees(/A binding had been removed.*by user "guest" at \S+ as "billing"/);
  await tab.photograph("whynot");

  await tab.follow("The topology then");
  await tab.sees("max-length=1000", tab.card("Policies"));
  await tab.sees(/changed policy limit definition.max-length: 1000 → 10 guest/, tab.card("Changes"));
  await tab.fill({ "Changes since": "1h", "As it was at": "", Containing: "invoices" });
  await tab.page.getByLabel("List").selectOption("true");
  await tab.leave(() => tab.press("Show"));
  await tab.sees(/removed binding shop → invoices routing_key: "order.#" guest at \S+ as billing.*added binding/, tab.card("Changes"));
  await tab.sees("None contains that text.", tab.card("Bindings"));
  await tab.visit("topology", { since: "1h" });
  await tab.sees("added user guest", tab.card("Changes"));
  await tab.sees("order.craeted", tab.card("Bindings"));
  await tab.photograph("topology");
});
