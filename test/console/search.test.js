// Searching for text, sharing a search, paging through it, and replaying it.
import assert from "node:assert/strict";
import { describe } from "node:test";

import { Suite } from "./suite.js";
import { narrow, wide } from "./tab.js";

/** @import { ConfirmChannel } from "amqplib" */

const all = { configure: ".*", write: ".*", read: ".*" };

/** @param {ConfirmChannel} channel @param {string} queue @param {string} messageId @param {object} body @param {object} options */
function send(channel, queue, messageId, body = {}, options = {}) {
  channel.sendToQueue(queue, Buffer.from(JSON.stringify(body)), { messageId, contentType: "application/json", ...options });
  return channel.waitForConfirms();
}

void describe("search", () => {
  /** @type {ConfirmChannel} */
  let shop;
  const suite = new Suite({
    async stage(broker) {
      await broker.api("PUT", "vhosts/staging");
      await broker.api("PUT", "permissions/staging/guest", { ...all, powers: ["history", "payloads", "replay"] });
      await broker.api("PUT", "users/support", { password: "support", tags: "management" });
      await broker.api("PUT", "permissions/%2F/support", { ...all, powers: ["history"] });
      await broker.api("PUT", "permissions/staging/support", { ...all, powers: ["history", "payloads"] });
      shop = await broker.connect("shop");
      const tester = await broker.connect("tester", "staging");
      for (const channel of [shop, tester]) await channel.assertQueue("orders");
      await send(shop, "orders", "in-body", { order: "A-4711" });
      await send(tester, "orders", "in-staging", { order: "A-4711" });
      await send(shop, "orders", "in-header", {}, { headers: { order: "A-4711" } });
      await send(shop, "orders", "correlated", {}, { correlationId: "A-4711" });
      await send(shop, "orders", "unrelated", { order: "A-4712" });
    },
  });
  /** @param {import("./tab.js").Tab} tab */
  const idsShown = async (tab) => (await tab.page.locator('td a[href^="#/message"]').allInnerTexts()).map((text) => text.split(" ")[1]);

  suite.test("an order number is found in ids, headers and bodies, from the form and from the menu", async (tab) => {
    await tab.fill({ Text: "A-4711 ", "Event types": "publish" });
    await tab.press("Search");
    await tab.sees(/4 events Replay/);
    assert.deepEqual(await idsShown(tab), ["in-body", "in-staging", "in-header", "correlated"]);
    await tab.photograph("text-search");
    await tab.page.setViewportSize(narrow);
    await tab.page.keyboard.press("/");
    await tab.type("A-4712", "Enter");
    await tab.sees(/1 event Replay .* unrelated/);
    const results = await tab.page.getByRole("heading", { name: "1 event" }).boundingBox();
    assert.ok(results && results.y < narrow.height, "on a phone, the results are in view");
    await tab.page.setViewportSize(wide);
  }, /status of 404/);

  suite.test("matches appear before the search has ended", async (tab) => {
    // The broker's own response, without its last frame, and never closed.
    await tab.page.evaluate(() => {
      const fetch = window.fetch.bind(window);
      window.fetch = async (url, options) => {
        const response = await fetch(url, options);
        if (typeof url !== "string" || !url.includes("history/events")) return response;
        window.fetch = fetch;
        const frames = new TextEncoder().encode((await response.text()).replace(/.*"done":true.*\n/, ""));
        return new Response(new ReadableStream({ start: (stream) => stream.enqueue(frames) }));
      };
    });
    await tab.visit("search", { search: "A-4711", type: "publish" });
    await tab.sees(/4 events so far .* in-body/);
  });

  suite.test("without the payloads permission only ids are searched, and the page says where", async () => {
    const tab = await suite.logIn("support");
    await tab.visit("search", { search: "A-4711", type: "publish" });
    await tab.sees(/Only whole ids were searched.* which you lack in \/\. 2 events Replay/);
    assert.deepEqual(await idsShown(tab), ["in-staging", "correlated"]);
    tab.check();
    await tab.page.close();
  });

  suite.test("a search over all virtual hosts is replayed in each, as it was shown", async (tab) => {
    await tab.visit("search", { search: "A-4711", type: "publish" });
    await tab.sees("Replay those in / Replay those in staging");
    await send(shop, "orders", "too-late", { order: "A-4711" });
    await tab.follow("Replay those in /");
    await tab.fill({ "Target queue": "orders" });
    await tab.press("Preview");
    await tab.sees(/3 messages .* in-body .* in-header .* correlated/, tab.card("Preview"));
  });

  suite.test("a link to a search gives the same events later", async (tab) => {
    await tab.visit("search", { vhost: "staging", type: "publish", since: "15m" });
    await tab.sees("1 event Replay");
    const shared = tab.page.url();
    assert.match(await tab.page.getByLabel("Since").inputValue(), /^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \+1[23]:45$/);
    const shown = await tab.page.locator("td time").innerText();
    await send(await suite.broker.connect("tester", "staging"), "orders", "newer");

    const later = await suite.logIn();
    await later.page.clock.setFixedTime(Date.now() + 2 * 86_400_000);
    await later.leave(() => later.page.goto(shared));
    await later.sees("1 event Replay");
    await later.follow("Search up to now.");
    await later.sees("2 events Replay");
    // An age counts from the broker's time, however wrong the browser's clock is.
    await later.visit("search", { vhost: "staging", type: "publish", since: "15m" });
    await later.sees("2 events Replay");

    await later.page.clock.setFixedTime(Date.now());
    await later.visit("search", { vhost: "staging", since: shown.slice(11, 16), until: shown.slice(11, 16), message_id: "in-staging", type: "publish" });
    await later.sees("1 event Replay");
    assert.equal(new URLSearchParams(later.page.url()).get("since"), `${shown.slice(0, 16)} Pacific/Chatham`);
    // A search includes the whole of its last minute, and so must its replay.
    await later.follow("Replay this selection");
    await later.fill({ "Target queue": "orders" });
    await later.press("Preview");
    await later.sees("1 message ", later.card("Preview"));
    await later.page.close();
  });

  suite.test("an error gives local times", async (tab) => {
    await tab.visit("search", { since: "2026-06-02 10:00", until: "2026-06-01 10:00" });
    await tab.sees("Since (2026-06-02 10:00:00.000) is later than until (2026-06-01 10:00:59.999)");
  }, /status of 400/);

  suite.test("every message of a large purge can be reached", async (tab) => {
    await shop.assertQueue("bulk");
    await Promise.all(Array.from({ length: 450 }, (_, n) => send(shop, "bulk", `bulk-${n}`)));
    await shop.purgeQueue("bulk");
    await tab.visit("search", { queue: "bulk", type: "purge" });
    const seen = [];
    for (const title of ["200 events, and there are more", "200 events, and there are more", "50 events Replay"]) {
      if (seen.length > 0) await tab.follow("Later events");
      await tab.sees(title);
      seen.push(...await idsShown(tab));
    }
    assert.deepEqual(seen, Array.from({ length: 450 }, (_, n) => `bulk-${n}`));
  });
});
