// The live lists, and a queue's messages.
import assert from "node:assert/strict";
import { describe } from "node:test";

import { Suite } from "./suite.js";
import { narrow, wide } from "./tab.js";

void describe("lists", () => {
  const suite = new Suite({
    async stage(broker) {
      await broker.api("PUT", "vhosts/staging");
      await broker.api("PUT", "permissions/staging/guest", { configure: ".*", write: ".*", read: ".*" });
      await (await broker.connect("tester", "staging")).assertQueue("orders");
      const channel = await broker.connect("Billing Service");
      for (const name of ["orders", "two  spaces", "two spaces"]) await channel.assertQueue(name);
      await channel.consume("two spaces", () => {}, { consumerTag: "mailer" });
    },
  });
  const { broker } = suite;

  suite.test("each filters by what it shows, and by virtual host", async (tab) => {
    const rows = tab.page.locator("tbody tr");
    for (const [page, filter, row] of [
      ["connections", "billing service ", "Billing Service"], ["consumers", " mailer", "two spaces"], ["exchanges", "fanout", "amq.fanout"], ["bindings", "two  sp", "two spaces"],
    ]) {
      await tab.visit(page, { vhost: "/" });
      await tab.page.getByRole("searchbox").fill(filter);
      await tab.leave(() => tab.press("Filter"));
      await tab.sees(row, rows);
      assert.equal(await rows.count(), 1, page);
    }
    await tab.visit("queues");
    await tab.page.getByLabel("Virtual host").selectOption("staging");
    await tab.leave(() => tab.press("Filter"));
    await tab.sees(/^orders staging (?!.*orders)/, rows);
    await tab.photograph("filtered");
  });

  suite.test("a name keeps its spaces, and a refresh leaves the focus with it", async (tab) => {
    await tab.visit("queues", { vhost: "/" });
    const link = tab.page.locator('td a[href$="two++spaces"]');
    assert.equal(await link.innerText(), "two  spaces");
    await link.focus();
    await broker.api("PUT", "queues/%2F/audit", { durable: true });
    await tab.sees("audit", tab.page.locator("td"));
    assert.equal(await tab.page.locator(":focus").innerText(), "two  spaces");
  });

  suite.test("on a phone, a list shows all of each row without scrolling sideways", async (tab) => {
    await tab.page.setViewportSize(narrow);
    await tab.visit("queues");
    const last = await tab.page.locator('td[data-title="Out"]').first().boundingBox();
    assert.ok(last && last.x + last.width <= narrow.width);
    await tab.page.setViewportSize(wide);
  });

  suite.test("a user without a grant is told so", async () => {
    await broker.api("PUT", "users/newcomer", { password: "newcomer", tags: "management" });
    const tab = await suite.logIn("newcomer");
    for (const page of ["queues", "exchanges", "bindings", "connections", "consumers", "overview"]) {
      await tab.visit(page);
      await tab.sees("The user newcomer has no grant for any virtual host");
    }
    await tab.page.close();
  });

  suite.test("all of a long queue can be reached, and each consumer that holds some of it is named", async (tab) => {
    const channel = await broker.connect("shop");
    for (let n = 1; n <= 250; n++) channel.sendToQueue("orders", Buffer.from("x"), { messageId: `order-${n}` });
    await channel.waitForConfirms();
    const list = tab.card("Messages");
    await tab.visit("queue", { name: "orders" });
    await tab.sees(/order-1 ready .* order-100 ready/, list);
    await tab.follow("Next messages");
    await tab.sees(/order-101 ready .* order-200 ready/, list);
    await tab.follow("Next messages");
    await tab.sees(/50 later ones.* order-201 ready .* order-250 ready/, list);

    for (const name of ["first", "second"]) {
      const worker = await broker.connect(name);
      await worker.prefetch(100);
      await worker.consume("orders", () => {}, { consumerTag: "worker" });
    }
    await tab.follow("First messages");
    await tab.sees(/Ready: 50 Unacked: 200 worker on first: 100 for .* worker on second: 100 for/, list);
    await tab.follow(/^worker on second/);
    await tab.sees(/order-101 unacked held by worker on second .* order-200 unacked held by worker on second/, list);
    await tab.photograph("holders");
  });

  suite.test("messages that wait to retry are listed and counted, now and in the past", async (tab) => {
    const channel = await broker.connect("flaky");
    await channel.assertQueue("retries", { arguments: { "x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000 } });
    channel.sendToQueue("retries", Buffer.from("x"), { messageId: "later" });
    await channel.waitForConfirms();
    const m = await channel.get("retries");
    assert.ok(m);
    channel.reject(m);
    await tab.visit("queue", { name: "retries" });
    await tab.sees(/later waiting until/, tab.card("Messages"));
    await tab.visit("past", { vhost: "/" });
    await tab.sees(/Ready Unacked Waiting .* retries \/ 0 0 1 /, tab.card("Queues"));
  });
});
