// The page of a message that has failed, and what can be done from there.
import assert from "node:assert/strict";
import { describe } from "node:test";

import { Suite } from "./suite.js";

/** @import { ConfirmChannel } from "amqplib" */

/** @param {ConfirmChannel} channel @param {string} queue */
async function take(channel, queue) {
  for (;;) {
    const m = await channel.get(queue);
    if (m) return m;
  }
}

void describe("a failed message", () => {
  /** @type {ConfirmChannel} */
  let shop;
  const suite = new Suite({
    // Audit acks each order, and billing dead-letters it.
    async stage(broker) {
      shop = await broker.connect("shop");
      await shop.assertQueue("audit");
      await shop.assertQueue("billing", { deadLetterExchange: "", deadLetterRoutingKey: "billing.dead" });
      await shop.assertQueue("billing.dead");
      for (const queue of ["audit", "billing"]) await shop.bindQueue(queue, "amq.fanout", "");
      for (const messageId of ["order-1", "order-2", "order-3"]) {
        shop.publish("amq.fanout", "", Buffer.from("x"), { messageId });
        shop.ack(await take(shop, "audit"));
        shop.reject(await take(shop, "billing"), false);
      }
    },
  });
  const { broker } = suite;

  suite.test("lists give its cause and source, and a search finds it by them", async (tab) => {
    await tab.visit("queue", { name: "billing.dead" });
    await tab.sees(/order-1 ready 0 rejected in billing .* order-3 ready/, tab.card("Messages"));
    await tab.photograph("dead-letters");
    await tab.follow("Search");
    await tab.page.getByLabel("Cause of failure").selectOption("Rejected");
    await tab.fill({ "Failed in queue": "billing" });
    await tab.press("Search");
    await tab.sees(/3 events Replay .* dead-letter #\d+ order-1 From billing \(rejected\)/);
  });

  suite.test("a replay goes to the queue where it failed", async (tab) => {
    shop.sendToQueue("billing.dead", Buffer.from("a note"));
    await shop.waitForConfirms();
    await tab.visit("search", { queue: "billing.dead" });
    await tab.follow("Replay this selection");
    await tab.press("Preview");
    await tab.sees(/3 messages .* billing 3 0 /, tab.card("Preview"));
    await tab.visit("message", { message_id: "order-1" });
    await tab.sees("It is ready in billing.dead.");
    await tab.photograph("dead-letter");
    await tab.follow("Replay it");
    await tab.press("Preview");
    await tab.sees(/1 message .* billing 1 0 /, tab.card("Preview"));
  });

  suite.test("it is discarded only after the plan, and the timeline says by whom and why", async (tab) => {
    await tab.visit("message", { message_id: "order-2" });
    await tab.press(/^Discard #\d+ from billing.dead/);
    const dialog = tab.page.getByRole("dialog");
    await tab.sees(/1 message would be taken out of the queue billing.dead.* order-2/, dialog);
    await tab.photograph("discard");
    assert.match(await broker.api("GET", "history/messages?queue=billing.dead"), /order-2/);
    await tab.fill({ "Reason, for the log": "a test order" });
    await tab.press("Discard 1 message");
    await tab.sees("Discarded 1 message", dialog);
    await tab.press("Close");
    await tab.sees(/discard From billing.dead by operator guest: a test order .* It is in no queue/);
    assert.deepEqual((await broker.api("GET", "history/messages?queue=billing.dead")).match(/order-\d/g), ["order-1", "order-3"]);
  });

  suite.test("one that was moved back is not lost", async (tab) => {
    await tab.visit("replay", { target: "back_from", to: "billing.dead" });
    await tab.press("Preview");
    await tab.press("Replay 2 messages");
    await tab.sees(/finished .* 2 of 2/, tab.card("Replays"));
    await tab.follow("Search");
    await tab.follow("lost messages");
    await tab.sees(/1 event Replay .* discard #\d+ order-2/);
    await tab.visit("message", { message_id: "order-1" });
    await tab.sees("Moved out of billing.dead by a replay, which sent a copy");
  });

  suite.test("a delayed message is discarded from its exchange, and that is undone", async (tab) => {
    await shop.assertExchange("later", "x-delayed-message", { arguments: { "x-delayed-type": "fanout" } });
    await shop.bindQueue("audit", "later", "");
    shop.publish("later", "", Buffer.from("x"), { messageId: "reminder", headers: { "x-delay": 3_600_000 } });
    await shop.waitForConfirms();
    await tab.visit("message", { message_id: "reminder" });
    await tab.press(/^Discard #\d+ from later/);
    await tab.press("Discard 1 message");
    await tab.follow("Undo it with a replay.");
    await tab.press("Preview");
    await tab.press("Replay 1 message");
    await tab.sees(/exchange "later".* 1 of 1/, tab.card("Replays"));
    await tab.visit("message", { message_id: "reminder" });
    await tab.sees(/discard From exchange later .* a copy of .* It is delayed in exchange later/);
  });

  suite.test("one that expired into a dead-letter queue is not lost, and one that only expired is", async (tab) => {
    for (const queue of ["billing", "audit"]) {
      await shop.purgeQueue(queue);
      shop.sendToQueue(queue, Buffer.from("x"), { messageId: `late-${queue}`, expiration: "0" });
    }
    await shop.waitForConfirms();
    await tab.follow("Search");
    await tab.follow("lost messages");
    await tab.sees(/expire #\d+ late-audit/);
    assert.doesNotMatch(await tab.page.locator("main").innerText(), /late-billing/);
  });

  suite.test("a queue's messages, and a delayed-message exchange's, are discarded by a filter", async (tab) => {
    for (const shopName of ["test", "real", "test"]) {
      shop.sendToQueue("audit", Buffer.from(`from the ${shopName} shop`));
      shop.publish("later", "", Buffer.from(`from the ${shopName} shop`), { headers: { "x-delay": 3_600_000 } });
    }
    await shop.waitForConfirms();
    for (const [page, name, left] of [["queue", "audit", "Ready 1 "], ["exchange", "later", "Delayed now 2 messages"]]) {
      await tab.visit(page, { name });
      await tab.press("Discard some");
      await tab.fill({ Text: "test shop" });
      await tab.press("Preview");
      await tab.press("Discard 2 messages");
      await tab.press("Close");
      await tab.sees(left);
    }
  });

  suite.test("a pause and its end say who asked", async (tab) => {
    for (const verb of ["pause&reason=deploy", "resume"]) await broker.api("POST", `history/operations?verb=${verb}&filter=${encodeURIComponent("vhost=/&queue=audit")}`);
    await tab.visit("search", { type: "queue-pause, queue-resume" });
    await tab.sees(/Deliveries from audit were paused by operator guest: deploy .* Deliveries from audit were resumed by operator guest/);
  });

  suite.test("a retry loop is one row, and all of a long timeline can be reached", async (tab) => {
    await shop.assertQueue("loop");
    shop.sendToQueue("loop", Buffer.from("x"));
    for (let n = 0; n < 5; n++) shop.nack(await take(shop, "loop"));
    shop.ack(await take(shop, "loop"));
    await shop.checkQueue("loop");
    await tab.visit("search", { queue: "loop", type: "ack" });
    await tab.follow(/^#\d+$/);
    await tab.sees("5 times: deliver, nack, requeue, in loop");
    const rows = () => tab.page.locator(".timeline .badge").allInnerTexts();
    assert.deepEqual(await rows(), ["publish", "confirm", "retry loop", "deliver", "ack"]);
    await tab.page.locator("summary").press("Enter");
    await tab.sees("attempt 5");
    await tab.photograph("retry-loop");

    // It has no id, and passes through so many queues that it has over 2,000 events.
    await shop.assertExchange("wide", "fanout");
    const queues = Array.from({ length: 60 }, (_, n) => `wide.${n}`);
    await Promise.all(queues.map(async (queue) => shop.bindQueue((await shop.assertQueue(queue)).queue, "wide", "")));
    shop.publish("wide", "", Buffer.from("x"));
    await Promise.all(queues.map((queue) => new Promise((resolve) => {
      let left = 12;
      void shop.consume(queue, (m) => m && (--left > 0 ? shop.nack(m) : resolve(shop.ack(m))));
    })));
    await shop.checkQueue("loop");
    await tab.visit("search", { exchange: "wide", type: "publish" });
    await tab.follow(/^#\d+$/);
    await tab.sees("Events 1 to 2,000");
    await tab.follow("Later events");
    await tab.sees(/Events 2,001 to 2,102 .* It is in no queue/);
  });
});
