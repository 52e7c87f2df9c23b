// Daily work in the console: topology, purges, stuck consumers, policies and users.
import assert from "node:assert/strict";
import { describe } from "node:test";

import { Suite } from "./suite.js";

/** @import { Tab } from "./tab.js" */

/** The console asks whether a name is taken before it adds one. */
const notFound = /404 \(Not Found\)/;

/** @param {Tab} tab */
const dialog = (tab) => tab.page.getByRole("dialog");

/** @param {Tab} tab @param {Record<string, string>} values By their fields' labels. */
async function fill(tab, values) {
  for (const [label, value] of Object.entries(values)) await dialog(tab).getByLabel(label, { exact: true }).fill(value);
}

/** @param {Tab} tab @param {string} name */
const choose = (tab, name) => dialog(tab).getByRole("button", { name, exact: true }).click();

/** Presses the dialog's last button, and waits for the page to open again. @param {Tab} tab @param {string} name */
async function finish(tab, name) {
  const old = await tab.page.$("main");
  await choose(tab, name);
  await old?.waitForElementState("hidden");
}

/** @param {Tab} tab @param {string} row Text that only one row has. @param {string} name */
const pressIn = (tab, row, name) => tab.page.getByRole("row").filter({ hasText: row }).getByRole("button", { name, exact: true }).click();

void describe("daily work", () => {
  const suite = new Suite();
  const { broker } = suite;

  suite.test("declares and binds, and says what a deletion takes", async (tab) => {
    await tab.visit("exchanges");
    await tab.press("Declare an exchange");
    await fill(tab, { Name: "shop" });
    await dialog(tab).getByLabel("Type").selectOption("headers");
    await finish(tab, "Declare");
    await tab.sees("Type headers");

    await tab.visit("queues");
    await tab.press("Declare a queue");
    await fill(tab, { Name: "orders", "Arguments, as a JSON object": "{x-max-length: 5}" });
    await dialog(tab).getByLabel("Type").selectOption("quorum");
    await choose(tab, "Declare");
    await tab.sees("Write the arguments as JSON. Nothing was sent.", dialog(tab));
    await tab.photograph("declare");
    await fill(tab, { "Arguments, as a JSON object": '{"x-max-length": 500}' });
    await finish(tab, "Declare");
    await tab.sees(/Type quorum .*x-max-length=500/);

    await tab.press("Bind");
    await fill(tab, { "From the exchange": "shop", "Routing key": "a+b ~", "Arguments, as a JSON object": '{"account": 9007199254740993}' });
    await finish(tab, "Bind");
    await tab.sees("account=9007199254740993", tab.card("Bindings"));
    await tab.press("Unbind");
    await tab.sees("Bindings deleted 1", dialog(tab));
    await finish(tab, "Unbind");
    assert.equal(await broker.api("GET", "exchanges/%2F/shop/bindings/source").then((text) => text.trim()), "[]");

    const channel = await broker.connect("shop");
    await channel.bindQueue("orders", "shop", "");
    for (let i = 0; i < 3; i++) channel.publish("shop", "", Buffer.from("order"));
    await channel.waitForConfirms();
    await tab.press("Delete");
    await tab.sees(/This removes 3 messages\..*Queues deleted 1 Bindings deleted 1/, dialog(tab));
    await tab.page.keyboard.press("Escape");
    assert.equal((await channel.checkQueue("orders")).messageCount, 3);
    await tab.press("Delete");
    await finish(tab, "Delete");
    await tab.sees("There are no queues yet");
  }, notFound);

  suite.test("says how much a purge removes, and undoes it", async (tab) => {
    const channel = await broker.connect("shop");
    await channel.assertQueue("jobs");
    for (let i = 0; i < 250; i++) channel.sendToQueue("jobs", Buffer.from(`job ${i}`));
    await channel.waitForConfirms();
    await tab.visit("queue", { vhost: "/", name: "jobs" });
    await tab.press("Purge");
    await tab.sees("This removes 250 messages", dialog(tab));
    await tab.photograph("purge");
    await dialog(tab).getByRole("button", { name: "Purge" }).dblclick({ delay: 100 });
    await tab.sees("Purged 250 messages", dialog(tab));
    assert.equal((await channel.checkQueue("jobs")).messageCount, 0);
    await choose(tab, "Undo");
    await tab.sees("Restored 250 messages", dialog(tab));
    await finish(tab, "Close");
    await tab.sees("Ready 250 ");
  });

  suite.test("pauses and resumes a queue", async (tab) => {
    const channel = await broker.connect("worker");
    await tab.visit("queues");
    await tab.follow("jobs");
    await tab.press("Pause");
    await fill(tab, { "Reason, for the log": "a bad deploy" });
    await finish(tab, "Pause");
    await tab.sees("Deliveries are paused");
    assert.equal(await channel.get("jobs"), false);
    await tab.press("Resume");
    await finish(tab, "Resume");
    assert.notEqual(await channel.get("jobs", { noAck: true }), false);
    assert.match(await broker.api("GET", "history/events?type=queue-pause"), /"operator":"guest".*"text":"a bad deploy"|"text":"a bad deploy".*"operator":"guest"/);
  });

  suite.test("marks the consumer that never acks, and disconnects it", async (tab) => {
    const shop = await broker.connect("shop");
    await shop.assertQueue("mail");
    for (const name of ["mailer-1", "mailer-2", "mailer-3"]) {
      const channel = await broker.connect(name);
      await channel.prefetch(100);
      await channel.consume("mail", (m) => name !== "mailer-2" && m && channel.ack(m), { consumerTag: `tag-${name}` });
    }
    const publishing = setInterval(() => Array.from({ length: 30 }, () => shop.sendToQueue("mail", Buffer.from("mail"))), 100);
    try {
      await tab.visit("overview");
      await tab.sees("1 consumer is stuck mailer-2 has 100 unacked from mail");
      await tab.follow("Show the consumers.");
      await tab.sees(/Change tag-mailer-2 stuck/);
      await tab.photograph("stuck-consumers");
      await tab.visit("queue", { vhost: "/", name: "mail" });
      await tab.sees("1 consumer is stuck mailer-2 has 100 unacked");
      await tab.sees(/tag-mailer-1 active .*tag-mailer-2 stuck mailer-2, guest at \S+ 100 100 0\/s [\d.]+ s .*tag-mailer-3 active/, tab.card("Consumers"));
      await tab.photograph("stuck-queue");
      await tab.visit("connections");
      await tab.sees(/mailer-2 \S+ stuck/);
      await tab.photograph("stuck-connections");
    } finally {
      clearInterval(publishing);
    }
    await pressIn(tab, "mailer-2", "Close");
    await tab.sees("Unacked messages 100, which return to their queues", dialog(tab));
    await finish(tab, "Close the connection");
    await tab.visit("queue", { vhost: "/", name: "mail" });
    await tab.sees("Ready 0 Unacked 0 ");
  });

  suite.test("shows what a policy matches before and after it is saved", async (tab) => {
    await broker.api("PUT", "policies/%2F/important", { pattern: "^mail$", priority: 5, definition: { "message-ttl": 60000 } });
    await tab.visit("policies");
    await tab.press("Add a policy");
    await fill(tab, { Name: "short", Pattern: "^nothing", "Definition, as a JSON object": '{"max-length": 1000}' });
    await choose(tab, "Preview");
    await tab.sees("No queue or exchange matches", dialog(tab));
    await choose(tab, "Back");
    await fill(tab, { Pattern: "^(jobs|mail)" });
    await choose(tab, "Preview");
    await tab.sees(/queue jobs applies queue mail outranked important applies/, dialog(tab));
    await tab.photograph("policy-preview");
    await finish(tab, "Save");
    await tab.sees("short / ^(jobs|mail) queues 0 max-length=1000");
    await tab.photograph("policies");
    await pressIn(tab, "important", "Delete");
    await tab.sees("queue mail no longer applies short applies", dialog(tab));
    await finish(tab, "Delete");
    await pressIn(tab, "short", "Matches");
    await tab.sees("applies: 2", dialog(tab));
    await choose(tab, "Close");
  }, notFound);

  suite.test("adds a virtual host and a user, and takes them away again", async (tab) => {
    await tab.visit("vhosts");
    await tab.press("Add a virtual host");
    await fill(tab, { Name: "billing", Description: "Invoices" });
    await finish(tab, "Add");
    await tab.sees("billing Invoices classic");
    await tab.photograph("vhosts");
    await broker.api("PUT", "queues/billing/invoices", { durable: true });

    await tab.visit("users");
    await tab.press("Add a user");
    await fill(tab, { Name: "guest", Password: " two words " });
    await choose(tab, "Add");
    await tab.sees("The user guest exists already", dialog(tab));
    await fill(tab, { Name: "ann" });
    await dialog(tab).getByLabel("management").check();
    await finish(tab, "Add");
    await pressIn(tab, "ann", "Grant");
    await dialog(tab).getByLabel("Virtual host").selectOption("billing");
    await fill(tab, { Configure: "" });
    await dialog(tab).getByLabel("history", { exact: true }).check();
    await tab.photograph("grant");
    await finish(tab, "Save");
    await tab.sees("ann billing nothing .* .* history", tab.card("Grants"));
    await tab.photograph("users");

    const ann = await suite.logIn("ann", " two words ");
    await ann.visit("queue", { vhost: "billing", name: "invoices" });
    await ann.press("Delete");
    await ann.sees("You do not have permission for this", dialog(ann));
    await ann.page.close();

    await tab.visit("vhosts");
    await pressIn(tab, "billing", "Delete");
    await tab.sees("Queues deleted 1", dialog(tab));
    await finish(tab, "Delete");
    await tab.visit("users");
    await pressIn(tab, "ann", "Delete");
    await finish(tab, "Delete");
    assert.doesNotMatch(await broker.api("GET", "users?columns=name"), /ann/);
  }, notFound);
});
