// The console over HTTPS, while its broker freezes, goes down and comes back.
import assert from "node:assert/strict";
import { describe } from "node:test";

import { Suite } from "./suite.js";

void describe("the console in an outage", () => {
  const suite = new Suite({ https: true, stage: (broker) => broker.api("PUT", "queues/%2F/orders", { durable: true }) });
  const { broker } = suite;

  suite.test("a frozen broker brings a warning, and its figures are marked as stale until it answers", async (tab) => {
    assert.match(tab.page.url(), /^https:/);
    await tab.follow("Queues");
    await tab.sees("orders", tab.page.locator("td"));
    broker.freeze();
    await tab.sees(/The broker is not answering ?This page has been waiting since \d\d:\d\d:\d\d/, tab.page.locator("body"));
    await tab.sees("orders", tab.page.locator(".stale td"));
    await tab.photograph("frozen");
    broker.thaw();
    await tab.page.getByText("The broker is not answering").waitFor({ state: "detached" });
    assert.equal(await tab.page.locator(".stale").count(), 0);
  });

  suite.test("a page that cannot be left for a frozen broker is marked too", async (tab) => {
    broker.freeze();
    await tab.page.getByRole("link", { name: "Exchanges" }).press("Enter");
    await tab.sees("orders", tab.page.locator("main.stale td"));
    broker.thaw();
    await tab.sees("amq.topic");
  });

  suite.test("a page that is opened while the broker is down appears once it is back", async (tab) => {
    await broker.kill();
    await tab.visit("search", { type: "queue-declare" });
    await tab.sees("The broker does not answer");
    await tab.photograph("down");
    await broker.start();
    await tab.sees(/1 event .* queue-declare orders/);
  }, /net::ERR_|status of 503/);

  suite.test("a part of a page whose request fails is tried again", async (tab) => {
    await tab.page.route("**/api/history/postmortem*", (route) => route.abort(), { times: 1 });
    await tab.follow("Post-mortem");
    await tab.sees("The crash after record");
  }, /net::ERR_/);
});
