// The console of one follower, while the other two nodes of its cluster are lost one after the other.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";

import { Cluster } from "./cluster.js";
import { Tab, launch } from "./tab.js";

const cluster = new Cluster();
const [own, third, leader] = await cluster.start();
/** @type {import("playwright-core").Browser} */
let browser;
/** @type {Tab} */
let tab;

void describe("the console of a cluster", () => {
  before(async () => {
    browser = await launch();
    tab = await Tab.open(browser, own.broker.url);
  });
  after(async () => {
    await cluster.remove();
    await browser.close();
  });

  void it("shows each node's role and lag", async () => {
    await tab.visit("overview");
    await tab.logIn("guest", "guest");
    await tab.sees("3 of 3 nodes running");
    await tab.follow("Nodes");
    for (const row of [`${leader.address} leader`, `${own.address} \\(this one\\) follower`, `${third.address} follower`]) {
      await tab.sees(new RegExp(`${row} yes \\S+ [1-9]\\d* 0 `));
    }
    await tab.photograph("nodes");
    tab.check();
  });

  void it("explains a failover", async () => {
    await leader.broker.kill();
    await tab.sees(new RegExp(`${leader.address} cannot be reached.* leader yes`));
    await tab.follow("Overview");
    await tab.sees(/cannot be reached.*2 of 3 nodes running/);
    await tab.follow("Post-mortem");
    await tab.sees(new RegExp(`The failover after .*Lost leader ${leader.address}, in term \\d+ .*Took over (${own.address}|${third.address}), in term \\d+, .* after that`));
    assert.doesNotMatch(await tab.page.locator("main").innerText(), /torn|restart|the crash/i);
    await tab.photograph("failover");
    tab.check(/status of 503|net::ERR_/);
  });

  void it("says that there is no majority", async () => {
    await tab.follow("Nodes");
    await third.broker.kill();
    await tab.sees(/This node cannot reach a majority.* unreachable .* unreachable /);
    await tab.photograph("no-majority");
    await tab.follow("Queues");
    await tab.sees(/This node cannot reach a majority of its cluster ?It takes no clients/);
    tab.check(/status of 503|net::ERR_/);
  });
});
