// An incident that is resolved in one tab on a follower, over HTTPS, although the leader dies in the middle of it.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";

import { Cluster } from "./cluster.js";
import { Tab, launch } from "./tab.js";

/** @import { Broker } from "./broker.js" */

/** Billing rejects 20 orders for a timeout, one whose total is no number, and a test order. @param {Broker} broker */
async function stage(broker) {
  const channel = await broker.connect("shop");
  for (const queue of ["billing.dead", "invoices"]) await channel.assertQueue(queue);
  await channel.assertQueue("billing", { deadLetterExchange: "", deadLetterRoutingKey: "billing.dead" });
  /** @param {string} id @param {unknown} total @param {string} exception */
  const order = (id, total, exception) => channel.sendToQueue("billing", Buffer.from(JSON.stringify({ total })),
    { messageId: id, correlationId: id, contentType: "application/json", persistent: true, headers: { exception } });
  for (let n = 1; n <= 20; n++) order(`order-${n}`, n, "Timeout");
  order("order-poison", "12,50", "NumberFormat");
  order("order-test", 0, "UnknownCustomer");
  await channel.waitForConfirms();
  for (let m; (m = await channel.get("billing")); ) channel.reject(m, false);
}

/** Billing works again: it sends an invoice for each order whose total is a number. @param {Broker} broker */
async function resumeBilling(broker) {
  const channel = await broker.connect("billing");
  await channel.prefetch(1);
  await channel.consume("billing", (m) => {
    if (!m) return;
    if (!/"total":[\d.]+}/.test(m.content.toString())) return channel.reject(m, false);
    const id = String(m.properties.correlationId);
    channel.sendToQueue("invoices", Buffer.from(""), { messageId: `invoice-for-${id}`, correlationId: id, persistent: true });
    channel.ack(m);
  });
  return channel;
}

void describe("an incident and a failover", () => {
  const cluster = new Cluster();
  const groups = { vhost: "/", queue: "billing.dead", by: "cause,source,header:exception" };
  /** @type {import("playwright-core").Browser} */
  let browser;
  /** @type {Tab} */
  let tab;
  /** @type {Broker} */
  let own;
  /** @type {Broker} */
  let leader;
  /** @type {import("amqplib").ConfirmChannel} */
  let billing;

  before(async () => {
    [own, , leader] = (await cluster.start()).map((n) => n.broker);
    await stage(leader);
    browser = await launch();
    tab = await Tab.open(browser, own.secureURL);
  });
  after(async () => {
    await cluster.remove();
    await browser.close();
  });

  void it("a page that is opened while the leader is lost shows the same failures", async () => {
    await tab.visit("failures");
    await tab.logIn("guest", "guest");
    await tab.sees("billing.dead 22 22 rejected in billing");
    await leader.kill();
    await tab.visit("failures", groups);
    await tab.sees(/Failed messages 22 Groups 3 /);
    billing = await resumeBilling(own);
    tab.check(/status of 503/);
  });

  void it("a group is retried", async () => {
    await tab.press("Retry Rejected in billing, exception: Timeout");
    await tab.press("Retry 20 messages");
    await tab.sees("Acked 20 Died again 0");
    await tab.photograph("failover-retried");
    tab.check();
  });

  void it("the test order is discarded", async () => {
    await tab.press("Discard Rejected in billing, exception: UnknownCustomer");
    await tab.press("Discard 1 message");
    await tab.sees("Discarded 1 message", tab.page.getByRole("dialog"));
    await tab.press("Close");
    await tab.sees("Failed messages 1 Groups 1");
    tab.check();
  });

  void it("the poison message is found by its body, edited and resent", async () => {
    await tab.page.keyboard.press("/");
    await tab.type("12,50", "Enter");
    await tab.follow(/order-poison/);
    await tab.follow("Edit and resend");
    await tab.press("Open it for editing");
    await tab.fill({ Body: '{"total":12.5}' });
    await tab.press("Preview");
    await tab.press("Send the edited copy");
    await tab.sees("Acked 1 Died again 0");
    await tab.follow("See both timelines.");
    await tab.sees(/Moved out of billing.dead .* an edited copy of #\d+ .* ack /);
    await tab.photograph("failover-edited");
    assert.deepEqual(await Promise.all(["billing.dead", "invoices"].map(async (queue) => (await billing.checkQueue(queue)).messageCount)), [0, 21]);
    tab.check(/status of 404/);
  });

  void it("its flow and the plots span both leaders' terms", async () => {
    await tab.follow("Flow");
    await tab.sees(/order-poison.*order-poison.*invoice-for-order-poison/);
    await tab.photograph("failover-flow");
    await tab.visit("stats", { vhost: "/", queue: "billing" });
    await tab.sees("Ready 0 Unacked 0", tab.card("Messages in queues"));
    await tab.sees("billing 43 43 43 0 21 22", tab.page.locator("tbody"));
    await tab.photograph("failover-stats");
    tab.check();
  });
});
