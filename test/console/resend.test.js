// Failed messages are edited and retried in the console.
import assert from "node:assert/strict";
import { describe } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { gunzipSync, gzipSync } from "node:zlib";

import { Suite } from "./suite.js";

/** @import { ConfirmChannel, Options } from "amqplib" */

void describe("editing and retrying", () => {
  /** @type {ConfirmChannel} */
  let shop;
  const suite = new Suite({
    stage: async (broker) => {
      shop = await broker.connect("shop");
      await shop.assertExchange("shop", "fanout");
      await shop.assertQueue("billing.dead");
      await shop.assertQueue("audit");
      await shop.assertQueue("billing", { deadLetterExchange: "", deadLetterRoutingKey: "billing.dead" });
      for (const queue of ["audit", "billing"]) await shop.bindQueue(queue, "shop", "");
    },
  });

  /** @param {string} queue */
  async function take(queue) {
    for (const deadline = Date.now() + 30_000; Date.now() < deadline; await sleep(20)) {
      const m = await shop.get(queue);
      if (m) return m;
    }
    return assert.fail(`${queue} has no message`);
  }

  /** Audit acks it, and billing rejects it. @param {string} messageId @param {Buffer} body @param {Options.Publish} options */
  async function fail(messageId, body, options = {}) {
    shop.publish("shop", "order.placed", body, { messageId, persistent: true, ...options });
    shop.ack(await take("audit"));
    shop.reject(await take("billing"), false);
    await shop.checkQueue("billing.dead");
    return /"message":(\d+)/.exec(await suite.broker.api("GET", `history/trace?message_id=${messageId}`))?.[1] ?? "";
  }

  /** @param {Record<string, string>} values */
  async function operate(values) {
    const headers = { Authorization: `Basic ${btoa("guest:guest")}` };
    return (await fetch(`${suite.broker.url}api/history/operations`, { method: "POST", headers, body: new URLSearchParams(values) })).text();
  }

  suite.test("an edit is read on a click, previewed, and sent with only what was changed", async (tab) => {
    const headers = {
      id: { "!": "long", value: 9007199254740993n }, next: { "!": "long", value: 9007199254740995n }, small: { "!": "short", value: 3 },
      raw: Buffer.from([0xff]), nested: { a: 1 }, trace: "at a\r\n  at b ", retries: { "!": "int", value: 5 }, error: "NumberFormatException",
    };
    const message = await fail("order-1", gzipSync('{\r\n"total":"12,50"}'), { contentEncoding: "gzip", contentType: "application/json", headers });
    await tab.visit("edit", { message });
    await tab.sees("It failed in billing. It is ready in billing.dead.");
    assert.doesNotMatch(await suite.broker.api("GET", "history/events?type=read"), /"item"/);
    await tab.press("Open it for editing");
    await tab.press("Preview");
    await tab.sees("Nothing is changed");

    assert.equal(await tab.page.getByLabel("Value of next").inputValue(), "9007199254740995");
    await tab.fill({ Body: '{\n"total":12.5', "Value of retries": "0", "Value of next": "9007199254740997" });
    await tab.press("Remove error");
    await tab.press("Add a header");
    await tab.fill({ "Name of the new header": "note", "Value of the new header": "fixed" });
    await tab.press("Preview");
    await tab.sees("content type says JSON, and the new body is not: line 2: unexpected end");
    tab.check(/400 \(Bad Request\)/);
    await tab.fill({ "Content type": "text/plain" });
    await tab.press("Preview");
    await tab.sees("not valid JSON", tab.card("Preview"));
    await tab.fill({ Body: '{\n"total":12.5}', "Content type": "application/json" });
    assert.equal(await tab.card("Preview").count(), 0, "a change ends the preview");
    await tab.press("Preview");
    await tab.sees(/leaves queue "billing.dead".* compressed with gzip; set header "next" \(int64\); set header "retries" \(int32\); set header "note" \(string\); remove header "error"\./);
    await tab.photograph("edit");
    await tab.page.getByRole("button", { name: "Send the edited copy" }).dblclick();
    await tab.sees(/1 of 1 sent.* Acked 0 Died again 0 Still queued 1/);

    const copy = await take("billing");
    assert.equal(gunzipSync(copy.content).toString(), '{\r\n"total":12.5}');
    const stored = await suite.broker.api("GET", `history/contents?message_id=order-1`);
    const [before, after] = stored.split("\n");
    for (const kept of ['"id":9007199254740993', '"small":"int16"', '"raw":"bytes"', '"nested":{"a":1}', '"retries":"int32"', String.raw`"at a\r\n  at b "`]) {
      assert.ok(before.includes(kept) && after.includes(kept), kept);
    }
    assert.match(after, /"next":9007199254740997,"note":"fixed"/);
    assert.deepEqual(copy.properties.headers?.raw, Buffer.from([0xff]));
    shop.ack(copy);
    await tab.sees("Acked 1 Died again 0 Still queued 0");
    await tab.photograph("edit-sent");
    for (const queue of ["billing", "billing.dead"]) assert.equal((await shop.checkQueue(queue)).messageCount, 0);
    await tab.follow("See both timelines.");
    await tab.sees(/An edited copy of #\d+.*guest/);
  });

  suite.test("a binary body is edited in hexadecimal, and the original can stay", async (tab) => {
    await tab.visit("edit", { message: await fail("order-2", Buffer.from([0x00, 0xff])) });
    await tab.press("Open it for editing");
    assert.equal(await tab.page.getByLabel("Body", { exact: true }).inputValue(), "00 ff");
    await tab.fill({ Body: "00 f" });
    await tab.press("Preview");
    await tab.sees("pairs of hexadecimal digits");
    await tab.fill({ Body: "fb ff fe", "Target queue": "audit" });
    await tab.page.getByLabel("Take the original off billing.dead").uncheck();
    await tab.press("Preview");
    await tab.press("Send the edited copy");
    const copy = await take("audit");
    shop.ack(copy);
    assert.deepEqual(copy.content, Buffer.from([0xfb, 0xff, 0xfe]));
    assert.equal((await shop.checkQueue("billing.dead")).messageCount, 1);
  });

  suite.test("dead letters go back to where they failed, without later ones, and the list shows what became of them", async (tab) => {
    await tab.visit("replay", { vhost: "/", message: await fail("order-3", Buffer.from("3")) });
    await tab.sees("It failed in billing, so it moves back there from billing.dead.");
    await tab.visit("replay", { vhost: "/", queue: "billing.dead" });
    await tab.sees("The messages in billing.dead failed in billing.");
    await tab.fill({ "Name of the replay": "retry" });
    await tab.press("Preview");
    await tab.sees(/2 messages .* billing 2 0/, tab.card("Preview"));
    await fail("order-4", Buffer.from("4"));
    await tab.press("Replay 2 messages");
    await tab.sees(/retry guest finished .* 2 of 2 2 still queued/, tab.card("Replays"));
    shop.ack(await take("billing"));
    shop.reject(await take("billing"), false);
    await tab.sees("2 of 2 1 acked 1 died again", tab.card("Replays"));
    await tab.photograph("outcomes");
  });

  suite.test("a dead letter that has left its queue is copied to where it failed", async (tab) => {
    await shop.purgeQueue("billing.dead");
    await tab.visit("replay", { vhost: "/", message_id: "order-4" });
    await tab.press("Preview");
    await tab.sees('would go to queue "billing"', tab.card("Preview"));
  });

  suite.test("a replay that was begun elsewhere appears", async (tab) => {
    await operate({ verb: "run-replay", filter: "message_id=order-4", to: "audit", name: "from-a-script" });
    await tab.sees(/from-a-script guest finished .* 1 still queued/, tab.card("Replays"));
  });

  suite.test("a selection over all virtual hosts is not narrowed to one in silence", async (tab) => {
    await suite.broker.api("PUT", "vhosts/other");
    await suite.broker.api("PUT", "permissions/other/guest", { configure: ".*", write: ".*", read: ".*" });
    await tab.visit("replay", { type: "publish" });
    await tab.sees("This selection covers all virtual hosts");
    await tab.fill({ "Target queue": "audit" });
    await tab.press("Preview");
    assert.equal(await tab.page.locator("#field-vhost:invalid").count(), 1);
    assert.equal(await tab.card("Preview").count(), 0);
  });
});
