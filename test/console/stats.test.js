// The plots and the statistics of a broker whose traffic came before any tab was open, and before a restart.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { Suite } from "./suite.js";

/** @import { Broker } from "./broker.js" */
/** @import { Tab } from "./tab.js" */

/** Leaves 23 orders ready and 2 waiting to retry, after 4 were acked and 1 was dead-lettered. @param {Broker} broker */
async function stageTraffic(broker) {
  const channel = await broker.connect("billing");
  await channel.assertQueue("dead");
  await channel.assertQueue("orders", {
    deadLetterExchange: "", deadLetterRoutingKey: "dead",
    arguments: { "x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000 },
  });
  for (let i = 0; i < 30; i++) channel.sendToQueue("orders", Buffer.from("x"), { persistent: true });
  await channel.waitForConfirms();
  // The traffic has to span more than one of the plot's shortest steps.
  await sleep(1100);
  for (let i = 0; i < 7; i++) {
    const message = await channel.get("orders");
    assert.ok(message);
    if (i < 4) channel.ack(message);
    else channel.reject(message, i < 6);
  }
  await channel.checkQueue("orders");
  await broker.api("GET", "history/state");
  await broker.kill();
  await broker.start();
}

const suite = new Suite({ stage: stageTraffic });
const { broker } = suite;

/** @param {Tab} tab */
const depth = (tab) => tab.card("Messages in queues");

suite.test("the overview follows the broker, and fetches only the last steps again", async (tab) => {
  await tab.visit("overview");
  await tab.sees("Ready 24 Waiting to retry 2 Unacked 0 Queues 2");
  await tab.sees("Ready 24 Unacked 0 Waiting to retry 2", depth(tab));
  await tab.sees("in steps of 5 s. There is no earlier history.");
  await tab.page.getByLabel("Range").selectOption("All that is kept");
  await tab.sees("in steps of 1 s");
  const update = tab.page.waitForRequest(/history\/series.*step=1s/);
  (await broker.connect("shop")).sendToQueue("orders", Buffer.from("x"));
  await tab.sees("Ready 25 Unacked 0", depth(tab));
  await update;
  assert.match(tab.page.url(), /range=all/);
});

suite.test("a plot reads out a moment in local time, and leads to it", async (tab) => {
  const area = depth(tab).getByRole("link");
  await area.press("Home");
  for (let i = 0; !(await depth(tab).innerText()).includes("Ready 30"); i++) {
    assert.ok(i < 60, "the plot never shows all 30 orders");
    await area.press("ArrowRight");
  }
  await tab.sees("Ready 30 Unacked 0 Waiting to retry 0", depth(tab));
  const at = new URLSearchParams((await area.getAttribute("href"))?.split("?")[1]).get("at") ?? "";
  await tab.sees(new Date(at).toLocaleString("sv", { timeZone: "Pacific/Chatham" }), depth(tab));
  await tab.photograph("overview-plots");
  await area.press("Enter");
  await tab.sees(/Time travel.* orders \/ 30 0 0/);

  await tab.visit("overview", { range: "all" });
  const { width = 0 } = (await area.boundingBox()) ?? {};
  await area.hover({ position: { x: 1, y: 20 } });
  await tab.sees("Waiting to retry 0", depth(tab));
  await area.click({ position: { x: width - 1, y: 20 } });
  await tab.sees(/Time travel.* orders \/ 24 0 2/);
});

suite.test("a given range stays in the address", async (tab) => {
  await tab.visit("overview");
  await tab.page.getByLabel("Range").selectOption("Another range");
  await tab.fill({ Since: "2020-01-01", Until: "2020-01-02" });
  await tab.press("Plot");
  await tab.sees("has no part of that range");
  await tab.page.reload();
  await tab.sees("has no part of that range");
});

suite.test("statistics go from queues to consumers and hours", async (tab) => {
  const counts = tab.card("Counts and times");
  await tab.visit("stats");
  await tab.sees(/dead 0 1 0 0 0 0 – .* orders 31 31 7 0 4 1 [\d.]+ s/, counts);
  await tab.press("Published");
  await tab.sees(/orders 31 .* dead 0/, counts);
  await tab.sees("Ready 25", depth(tab));
  await tab.photograph("stats");
  await tab.follow("orders");
  await tab.sees("orders basic.get billing 7 0 4 3", counts);
  await tab.visit("stats", { by: "hour" });
  // Chatham is 45 minutes off the hours of UTC.
  await tab.sees(/\d{4}-\d\d-\d\d \d\d:00 /, counts);
});

suite.test("a user who sees no plots or queues is told why", async () => {
  await broker.api("PUT", "users/ada", { password: "ada", tags: "management" });
  const tab = await suite.logIn("ada");
  await tab.visit("overview");
  await tab.sees("has no grant for any virtual host");
  await broker.api("PUT", "permissions/%2F/ada", { configure: ".*", write: ".*", read: ".*" });
  await tab.page.reload();
  await tab.sees(/Plots need the history permission.* orders/);
  await tab.photograph("overview-no-history");
  tab.check();
});
