// The console of one follower, while the other two nodes of its cluster are lost one after the other.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";

import { Broker, program } from "./broker.js";
import { Tab, launch } from "./tab.js";

/** @import { AddressInfo } from "node:net" */

/** @param {number} count */
async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const addresses = servers.map((server) => `127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}

const certs = mkdtempSync(join(tmpdir(), "spoor-certs-"));
const nodes = (await freeAddresses(3)).map((address) => ({ address, broker: new Broker() }));
/** @type {import("playwright-core").Browser} */
let browser;
/** @type {Tab} */
let tab;
// They are put in their roles once there is a leader.
let [own, third, leader] = nodes;

void describe("the console of a cluster", () => {
  before(async () => {
    execFileSync(program, ["cluster", "certify", "--dir", certs, "127.0.0.1"]);
    await Promise.all(nodes.map(({ address, broker }) => broker.start(
      "--cluster", address, "--cluster-peers", nodes.map((n) => n.address).join(), "--cluster-timeout", "5s", "--cluster-ca", join(certs, "ca.pem"),
      "--cluster-cert", join(certs, "127.0.0.1.pem"), "--cluster-key", join(certs, "127.0.0.1.key"))));
    const status = await nodes[0].broker.api("GET", "cluster");
    const leads = (/** @type {typeof leader} */ n) => Number(status.includes(`"leader":"${n.address}"`));
    [own, third, leader] = nodes.toSorted((a, b) => leads(a) - leads(b));
    browser = await launch();
    tab = await Tab.open(browser, own.broker.url);
  });
  after(async () => {
    await Promise.all(nodes.map((n) => n.broker.remove()));
    rmSync(certs, { recursive: true });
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

  void it("finds and discards a message after the failover", async () => {
    await own.broker.api("PUT", "queues/%2F/orders", { durable: true });
    await tab.visit("publish", { routing_key: "orders" });
    await tab.fill({ Body: "order A-4711" });
    await tab.press("Publish");
    await tab.sees("The broker has confirmed it.");
    await tab.visit("search", { search: "A-4711", type: "publish" });
    await tab.follow(/^#\d+$/);
    await tab.press(/^Discard #/);
    await tab.press("Discard 1 message");
    await tab.sees("Discarded 1 message", tab.page.getByRole("dialog"));
    await tab.press("Close");
    await tab.sees(/discard From orders by operator guest .* It is in no queue/);
    tab.check();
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
