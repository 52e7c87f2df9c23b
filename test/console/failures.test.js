// Real failures, resolved on the Failures page over HTTPS.
import assert from "node:assert/strict";
import { describe } from "node:test";

import { Suite } from "./suite.js";

/** @import { ConfirmChannel } from "amqplib" */
/** @import { Tab } from "./tab.js" */

const hostile = `Bad "total" <img src=x onerror=alert(1)>`;

void describe("failures", () => {
  /** @type {ConfirmChannel} */
  let channel;
  const suite = new Suite({ https: true, stage });
  const dead = { vhost: "/", queue: "dead" };
  const depth = async (/** @type {string} */ queue) => (await channel.checkQueue(queue)).messageCount;
  const group = (/** @type {Tab} */ tab, /** @type {string} */ name) => tab.page.getByRole("listitem", { name, exact: true });

  /** 110 orders time out and 8 are invalid, 3 mails expire, and one message is put into the dead-letter queue by hand. @param {import("./broker.js").Broker} broker */
  async function stage(broker) {
    channel = await broker.connect("shop");
    await channel.assertQueue("dead");
    for (const queue of ["orders", "mail"]) await channel.assertQueue(queue, { deadLetterExchange: "", deadLetterRoutingKey: "dead" });
    for (let i = 0; i < 118; i++) {
      channel.sendToQueue("orders", Buffer.from(JSON.stringify({ order: 4000 + i })),
        { messageId: `order-${i}`, timestamp: 1_772_366_400, headers: { exception: i < 110 ? "TimeoutException" : hostile, tenant: "acme" } });
    }
    for (let i = 0; i < 3; i++) channel.sendToQueue("mail", Buffer.from("hello"), { messageId: `mail-${i}`, expiration: "0" });
    channel.sendToQueue("dead", Buffer.from("a note"));
    await channel.waitForConfirms();
    for (let message; (message = await channel.get("orders")); ) channel.reject(message, false);
    await broker.api("PUT", "users/viewer", { password: "viewer", tags: "management" });
    await broker.api("PUT", "permissions/%2F/viewer", { configure: "", write: "", read: ".*" });
    await broker.api("POST", "changes?type=set-powers&user=viewer&vhost=%2F&power=history");
  }

  suite.test("offers the queues that hold failures, and groups one's", async (tab) => {
    await tab.visit("failures");
    await tab.sees("dead 121 118 rejected in orders 3 expired in mail");
    await tab.photograph("failures-queues");
    await tab.visit("failures", { filter: "billing" });
    await tab.sees('Nothing matches "billing".');
    await tab.visit("failures", { filter: "Expired in" });
    await tab.follow("dead");
    await tab.sees(/^118 Rejected in orders .* ago .*order-\d+/, group(tab, "Rejected in orders"));
    await tab.sees("It also holds 1 message that did not fail.");
    assert.doesNotMatch(await suite.broker.api("GET", "history/events?type=read"), /"read"/, "no payload is read unasked");

    await group(tab, "Rejected in orders").getByRole("button", { name: /^Peek/ }).first().click();
    const dialog = tab.page.getByRole("dialog");
    await tab.sees(/It failed in orders: rejected .* timestamp 2026-03-02 01:45:00 .*"time":"\d{4}-.* x-first-death-queue: orders/, dialog);
    await tab.sees(/\{ "order": 4\d+ \}/, dialog);
    assert.doesNotMatch(await dialog.innerText(), /\dT\d/, "no time is in UTC");
    await tab.photograph("failures-peek");
    await tab.follow("Edit and resend");
    assert.match(tab.page.url(), /#\/edit\?message=\d+&vhost=%2F&queue=dead$/);
    await dialog.waitFor({ state: "detached" });
  });

  suite.test("says why a user may not act", async () => {
    const tab = await suite.logIn("viewer");
    await tab.visit("failures", dead);
    await tab.sees(/Peek need the payloads permission.*Retry needs the replay permission.*Discard needs the discard permission/);
    for (const name of ["Retry Expired in mail", "Discard Expired in mail", "A header…"]) assert.ok(await tab.page.getByRole("button", { name }).isDisabled());
    await tab.photograph("failures-viewer");
    tab.check();
    await tab.page.close();
  });

  suite.test("groups by a header that it offers, and lists all of a group", async (tab) => {
    await tab.visit("failures", dead);
    await tab.sees("Rejected in orders");
    await tab.press("A header…");
    await tab.sees("tenant acme");
    await tab.photograph("failures-headers");
    await tab.follow("exception");
    await tab.sees(/^8 /, group(tab, `Rejected in orders, exception: ${hostile}`));
    await tab.photograph("failures-groups");
    await tab.follow("List");
    await tab.sees("order-99");
    await tab.follow("Next messages");
    await tab.sees("These are 10 later ones.");
    assert.doesNotMatch(await tab.page.locator("main").innerText(), /order-11\d/);
    await tab.photograph("failures-list");

    await tab.visit("failures", dead);
    await tab.fill({ "Only those that mention": "4117" });
    await tab.leave(() => tab.press("Filter"));
    await tab.sees(/^1 Rejected in orders .* order-117/, group(tab, "Rejected in orders"));
    await tab.press("Discard Rejected in orders");
    await tab.sees("1 message would be taken", tab.page.getByRole("dialog"));
    await tab.press("Cancel");
  });

  suite.test("retries exactly one group, and counts what became of it", async (tab) => {
    await tab.visit("failures", { ...dead, by: "cause,source,header:exception" });
    await tab.press("Retry Rejected in orders, exception: TimeoutException");
    await tab.sees("Retry 110 messages", tab.page.getByRole("dialog"));
    assert.equal(await depth("orders"), 0);
    await tab.press("Retry 110 messages");
    await tab.sees("Still queued 110");
    await channel.consume("orders", (m) => m && (/^order-\d$/.test(String(m.properties.messageId)) ? channel.reject(m, false) : channel.ack(m)));
    await tab.sees("Acked 100 Died again 10 Still queued 0");
    await tab.page.reload();
    await tab.sees("Acked 100 Died again 10");
    await tab.sees(/^10 /, group(tab, "Rejected in orders, exception: TimeoutException"));
    await tab.photograph("failures-retried");
    assert.equal(await depth("dead"), 10 + 8 + 3 + 1);
  });

  suite.test("discards a group after saying how many, and undoes that", async (tab) => {
    await tab.visit("failures", dead);
    await tab.press("Discard Rejected in orders");
    await tab.sees("18 messages would be taken", tab.page.getByRole("dialog"));
    await tab.press("Discard 18 messages");
    await tab.sees("Discarded 18 messages", tab.page.getByRole("dialog"));
    assert.equal(await depth("dead"), 4);
    await group(tab, "Rejected in orders").waitFor({ state: "detached" });
    await tab.follow(/^Undo/);
    await tab.press("Preview");
    await tab.press("Replay 18 messages");
    await tab.sees("has begun");
    await tab.visit("failures", dead);
    await tab.sees("18 Rejected in orders");
    assert.equal(await depth("dead"), 22);
  });

  suite.test("retries parked messages, which stay in their own queue", async (tab) => {
    await channel.assertQueue("jobs", { arguments: { "x-queue-type": "quorum" } });
    channel.sendToQueue("jobs", Buffer.from("poison"), { messageId: "job-1" });
    let repaired = false;
    await channel.consume("jobs", (m) => m && (repaired ? channel.ack(m) : channel.reject(m, true)));
    await tab.visit("failures", { vhost: "/", queue: "jobs" });
    await tab.sees(/^1 Delivered too often in jobs parked/, group(tab, "Delivered too often in jobs"));
    repaired = true;
    await tab.follow("List");
    await tab.press(/^Retry #\d+$/);
    await tab.press("Retry 1 message");
    await tab.sees("Acked 1 Died again 0");
    await tab.sees("None of the group's messages is here now.");
  });

  suite.test("offers another queue for messages whose own is gone", async (tab) => {
    await channel.assertQueue("old", { messageTtl: 0, deadLetterExchange: "", deadLetterRoutingKey: "dead" });
    channel.sendToQueue("old", Buffer.from("x"));
    await channel.assertQueue("new");
    await tab.visit("failures", dead);
    await tab.sees("Expired in old");
    await channel.deleteQueue("old");
    await tab.press("Retry Expired in old");
    await tab.follow("Move them to another queue instead.");
    await tab.fill({ "Target queue": "new" });
    await tab.press("Preview");
    await tab.press("Replay 1 message");
    await tab.sees(/finished .* To queue "new".* 1 of 1/, tab.card("Replays"));
    assert.equal(await depth("new"), 1);
    await tab.visit("failures", dead);
    await tab.sees(/^(?!.*Expired in old).* Groups /);
  }, /status of 40[04]/);
});
