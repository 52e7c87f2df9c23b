// The tests share one broker and one tab, and each goes on from where the last left off.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { gzipSync } from "node:zlib";

import { Broker } from "./broker.js";
import { stage } from "./incident.js";
import { Tab, launch } from "./tab.js";

const broker = new Broker();
/** @type {import("playwright-core").Browser} */
let browser;
/** @type {Tab} */
let tab;

/** @param {string} name @param {() => Promise<void>} steps @param {RegExp} [expected] The browser's errors that are no failure. */
function test(name, steps, expected) {
  void it(name, async () => {
    await steps();
    tab.check(expected);
  });
}

/** @param {string} queue */
const messagesIn = (queue) => broker.api("GET", `history/messages?queue=${queue}`);

void describe("the console", () => {
  before(async () => {
    await broker.start();
    browser = await launch();
  });
  after(async () => {
    await broker.remove();
    await browser.close();
  });

  test("a wrong password raises no box of the browser's, and a link survives the login", async () => {
    tab = await Tab.open(browser, broker.url);
    const session = await tab.page.context().newCDPSession(tab.page);
    let boxes = 0;
    session.on("Fetch.requestPaused", ({ requestId }) => void session.send("Fetch.continueRequest", { requestId }).catch(() => {}));
    session.on("Fetch.authRequired", ({ requestId }) => {
      boxes++;
      void session.send("Fetch.continueWithAuth", { requestId, authChallengeResponse: { response: "CancelAuth" } });
    });
    await session.send("Fetch.enable", { handleAuthRequests: true });
    await tab.visit("queues");
    await tab.logIn("guest", "wrong");
    await tab.sees("The user name or the password is wrong.");
    await tab.photograph("login");
    assert.equal(boxes, 0);
    await tab.page.evaluate(() => fetch("api/whoami").then((response) => response.status));
    assert.equal(boxes, 1, "a plain request does raise one");
    await session.detach();
    await tab.logIn("guest", "guest");
    await tab.sees(/^Queues .*There are no queues yet/);
  }, /status of 401/);

  test("a fresh broker's pages say that they are empty", async () => {
    for (const [page, text] of Object.entries({
      overview: "There are no queues yet", bindings: "There are no bindings yet", connections: "No client", consumers: "Nobody is consuming",
      search: "Fill in a field", past: "There were no queues", postmortem: "There is no crash", replay: "There has been no replay", nowhere: "No such page",
    })) {
      await tab.visit(page);
      await tab.sees(text);
    }
    assert.equal(await tab.page.getByRole("link", { name: "Nodes" }).count(), 0, "a single broker has no such page");
    await tab.visit("message", { message_id: "order-3" });
    await tab.sees(/Not found .*none was published to this broker/);
  }, /status of 404/);

  test("a search finds the poison message, and its timeline tells its life", async () => {
    await tab.page.close();
    await stage(broker);
    tab = await Tab.open(browser, broker.url);
    await tab.visit("search");
    await tab.logIn("guest", "guest");
    await tab.fill({ Queue: "orders", "Event types": "nack, dead-letter" });
    await tab.page.keyboard.press("Enter");
    await tab.sees(/4 events .* dead-letter #\d+ order-3 From orders \(delivered too often\)/);
    await tab.photograph("search");
    await tab.follow(/order-3/);
    await tab.sees(/attempt 3 .* It is ready in orders\.dead/);
    assert.equal((await tab.page.locator(".timeline .badge").allInnerTexts()).join(" "),
      "publish confirm deliver nack requeue deliver nack requeue deliver nack dead-letter");
    await tab.photograph("message");
  });

  test("a time that the page shows means the same when it is typed", async () => {
    const [back, shown] = [tab.page.url(), await tab.page.locator(".timeline time").first().innerText()];
    await tab.follow("Search");
    await tab.fill({ Since: shown, "Event types": "publish" });
    await tab.press("Search");
    await tab.sees(/ 7 events .*? publish #\d+ order-3 /);
    assert.match(tab.page.url(), /Pacific%2FChatham/);
    await tab.page.goto(back);
  });

  test("peeking shows the body, and changes nothing", async () => {
    const was = await messagesIn("orders.dead");
    await tab.follow("orders.dead");
    await tab.sees(/order-3 ready 0/, tab.card("Messages"));
    await tab.press(/^Peek at/);
    await tab.sees('{ "order": 3, "total": "12,50" }', tab.page.getByRole("dialog"));
    await tab.photograph("peek");
    await tab.page.keyboard.press("Escape");
    await tab.sees("Peek", tab.page.locator("button:focus"));
    assert.equal(await messagesIn("orders.dead"), was);
  });

  test("the slider shows the queue before and after the purge", async () => {
    await tab.page.keyboard.press("/");
    await tab.type(" order-5 ", "Enter");
    await tab.sees(/purge From orders by guest at \S+ as anns-laptop .* It is in no queue/);
    await tab.page.locator(".timeline li").last().getByTitle(/^Travel/).press("Enter");
    await tab.sees("It was empty.", tab.card("Messages"));
    const slider = tab.page.getByRole("slider");
    await slider.press("ArrowLeft");
    await tab.sees(/order-4 ready .* order-5 ready .* order-6 ready/, tab.card("Messages"));
    await tab.photograph("past");
    await tab.page.reload();
    await tab.sees(/order-4 ready .* order-5 ready .* order-6 ready/, tab.card("Messages"));

    const box = await slider.boundingBox();
    assert.ok(box);
    await slider.hover();
    await tab.page.mouse.down();
    await tab.page.mouse.move(box.x, box.y + box.height / 2, { steps: 10 });
    await tab.sees("There was no queue named orders at this moment.");
    await tab.page.mouse.move(box.x + box.width, box.y + box.height / 2, { steps: 10 });
    await tab.page.mouse.up();
    await tab.sees(/order-7 ready 1 .* order-8 ready 1 .* order-9 ready 0/, tab.card("Messages"));
  });

  test("the post-mortem names who held what, and what recovery did", async () => {
    await tab.follow("Post-mortem");
    await tab.sees(/worker-2 .* as billing-2 orders #\d+ order-7, #\d+ order-8 2/, tab.card("Unacked at the crash"));
    await tab.sees("orders 2 0", tab.card("What recovery did"));
    await tab.sees("Published 9 Delivered 7 Acked 2");
    await tab.photograph("postmortem");
  });

  test("a replay sends what its preview showed, and only when it is told to", async () => {
    await tab.visit("search", { queue: "orders", type: "purge", since: "1h" });
    await tab.follow("Replay this selection");
    await tab.press("Preview");
    await tab.sees("3 messages", tab.card("Preview"));
    await tab.fill({ "Name of the replay": "undo-purge" });
    assert.equal(await tab.card("Preview").count(), 0, "a change to the form ends its preview");
    await tab.press("Preview");
    await tab.sees(/3 messages .* queue "orders" .* order-4 .* order-5 .* order-6/, tab.card("Preview"));
    await tab.photograph("replay");
    assert.doesNotMatch(await messagesIn("orders"), /order-4/);

    // Orders 7 to 9 now match the filter too, but were not in the preview.
    await broker.api("DELETE", "queues/%2F/orders/contents");
    await tab.press("Replay 3 messages");
    await tab.sees(/undo-purge guest finished .* 3 of 3/, tab.card("Replays"));
    assert.deepEqual((await messagesIn("orders")).match(/order-\d/g), ["order-4", "order-5", "order-6"]);
    await tab.visit("message", { message_id: "order-4" });
    await tab.sees(/a copy of #\d+ .* by replay undo-purge.* It is ready in orders/);
  });

  test("a replay leaves out what was sent, and takes all history only when it is told to", async () => {
    await tab.visit("replay", { message_id: "order-4", type: "purge", to: "orders" });
    await tab.press("Preview");
    await tab.sees(/0 messages .* 1 left out: a replay has sent it there already/, tab.card("Preview"));
    await tab.page.getByLabel("If a replay has sent it there").selectOption("Send it again");
    await tab.press("Preview");
    await tab.sees(/Already acked there orders 1 0 .* Replay 1 message/, tab.card("Preview"));

    await tab.visit("replay", { to: "orders" });
    await tab.press("Preview");
    await tab.sees("There is no filter", tab.card("Preview"));
    assert.equal(await tab.card("Preview").getByRole("button", { name: /^Replay/ }).count(), 0);
    await tab.page.getByLabel("With no filter").selectOption("Replay all history");
    await tab.press("Preview");
    await tab.sees(/Replay \d+ messages/, tab.card("Preview"));
  });

  test("dead letters move back", async () => {
    await tab.visit("search", { queue: "orders.dead" });
    await tab.follow("Replay this selection");
    await tab.press("Preview");
    await tab.press("Replay 1 message");
    await tab.sees(/finished .* 1 of 1/, tab.card("Replays"));
    await tab.photograph("replays");
    assert.match(await messagesIn("orders"), /order-3/);
    assert.doesNotMatch(await messagesIn("orders.dead"), /order-3/);
  });

  test("long lists have pages, and a slow replay can be cancelled", async () => {
    const channel = await broker.connect("mailer");
    await Promise.all(Array.from({ length: 60 }, (_, n) => channel.assertQueue(`mail.${n + 10}`)));
    for (let n = 1; n <= 250; n++) channel.sendToQueue("mail.42", Buffer.from([0xff, n]), { messageId: `mail-${n}` });
    await channel.waitForConfirms();
    await tab.follow("Queues");
    await tab.follow("Next");
    await tab.sees("Page 2 of 2, 62 in all");
    await tab.visit("queues", { page: "9" });
    await tab.sees("Page 2 of 2, 62 in all");
    await tab.follow("Ready");
    await tab.sees(/^mail\.42 \/ classic 250/, tab.page.locator("tbody"));
    await tab.sees("Ready", tab.page.locator("a:focus"));
    await tab.photograph("queues");
    await tab.page.getByRole("searchbox").fill("nothing");
    await tab.press("Filter");
    await tab.sees('Nothing matches "nothing".');

    await tab.visit("search", { queue: "mail.42", type: "publish" });
    await tab.sees("200 events, and there are more");
    await tab.follow("Later events");
    await tab.sees(/ 50 events .*? publish #\d+ mail-201 /);
    await tab.follow("Replay this selection");
    await tab.fill({ "Name of the replay": "slow", "Messages a second": "1" });
    await tab.press("Preview");
    await tab.press("Replay 250 messages");
    await tab.press("Cancel slow");
    await tab.sees("slow guest cancelled", tab.card("Replays"));

    await tab.visit("queue", { name: "mail.42" });
    await tab.sees("These are the first 100.");
    await tab.press(/^Peek at/);
    await tab.sees(/not UTF-8.* ff 01/, tab.page.getByRole("dialog"));
  }, /status of 400/);

  test("the pages of the present follow the broker", async () => {
    await tab.visit("overview");
    await tab.sees("Unacked 0 Queues 62 Consumers 0");
    const channel = await broker.connect("billing-3");
    await channel.prefetch(2);
    await channel.consume("orders", () => {}, { consumerTag: "worker-3" });
    await tab.sees("Unacked 2 Queues 62 Consumers 1");
    await tab.sees("Unacked 2", tab.card("Messages in queues"));
    assert.match((await tab.card("Messages in queues").locator("path.info").getAttribute("d")) ?? "", /L/);
    await tab.photograph("overview");
    for (const [name, text] of Object.entries({
      orders: /x-delivery-limit=2.* worker-3 .* unacked held by worker-3/, Exchanges: /shop \/ topic durable/, shop: /order\.\* queue orders/,
      Bindings: /queue mail\.10/, Connections: /billing-3 \S+ running guest \/ /, Consumers: /worker-3 (active|stuck) orders \/ billing-3, guest at \S+ 2 2 /,
      Users: /guest administrator .* history, payloads, replay, erase/,
    })) {
      await tab.follow(name);
      await tab.sees(text);
      await tab.photograph(name.toLowerCase());
    }
  });

  test("publishing tells what came of it", async () => {
    await tab.follow("Publish");
    await tab.fill({ "Routing key": "nowhere", "Message id": "by-hand", "Headers, as a JSON object": "{id: 1}", Body: "grüße" });
    await tab.press("Publish");
    await tab.sees("Write the headers as JSON");
    await tab.fill({ "Headers, as a JSON object": '{"id": 9007199254740993}' });
    await tab.press("Publish");
    await tab.sees("No queue took it");
    await tab.fill({ Exchange: "shop", "Routing key": "order.placed" });
    await tab.press("Publish");
    await tab.sees("The broker has confirmed it.");
    await tab.photograph("publish");
    await tab.follow("Trace it.");
    await tab.sees(/→ no queue .* → orders/);
    await tab.press(/^Peek at/);
    await tab.sees(/id: 9007199254740993 .* grüße/, tab.page.getByRole("dialog"));
  });

  test("compressed bodies are unpacked, and those that cannot be read are counted", async () => {
    const channel = await broker.connect("packer");
    await channel.assertQueue("packed");
    const body = gzipSync('{"customer":4707}');
    channel.sendToQueue("packed", body.subarray(0, 20), { messageId: "cut", contentEncoding: "gzip" });
    for (let n = 0; n < 110; n++) channel.sendToQueue("packed", body, { messageId: `whole-${n}`, contentEncoding: "gzip" });
    await channel.waitForConfirms();
    const where = "body?.customer == 4707";
    await tab.visit("search", { queue: "packed", type: "publish", where });
    await tab.sees(/1 body could not be read \(1 not valid compressed data\).* 110 events/);
    await tab.visit("search", { queue: "packed", where });
    await tab.sees(/could not be read.* may match.* and there are more/);
    await tab.visit("replay", { queue: "packed", to: "packed", where });
    await tab.press("Preview");
    await tab.sees(/1 body could not be read.* Replay 110 messages/);
    for (const [id, text] of [["whole-0", 'unpacked to 17 B { "customer": 4707 }'], ["cut", "It could not be unpacked"]]) {
      await tab.visit("message", { message_id: id });
      await tab.press(/^Peek at/);
      await tab.sees(text, tab.page.getByRole("dialog"));
      await tab.press("Close");
    }
    await channel.deleteQueue("packed");
  });

  test("a parked message is found from the overview, however deep the queues", async () => {
    const channel = await broker.connect("poisoned");
    await channel.assertQueue("work", { arguments: { "x-queue-type": "quorum", "x-dead-letter-exchange": "nowhere" } });
    channel.sendToQueue("work", Buffer.from("x"), { messageId: "poison" });
    await channel.waitForConfirms();
    for (let m; (m = await channel.get("work")); ) channel.reject(m);
    for (let n = 0; n < 101; n++) channel.sendToQueue("work", Buffer.from("x"));
    await channel.waitForConfirms();
    await tab.visit("overview");
    await tab.sees("1 message is parked");
    await tab.follow("Show the queues.");
    await tab.sees(/Out work \/ quorum 101 0 0 1 /);
    await tab.follow("work");
    await tab.follow("Show why.");
    await tab.sees(/1 Delivered too often in work parked .* poison/);
    await tab.visit("search", { queue: "work", type: "park" });
    await tab.sees(/park #\d+ poison In work: delivered too often, and no dead-letter queue took it \(no route\)/);
    await channel.deleteQueue("work");
  });

  test("a replay's preview turns an age in months or years into a fixed time", async () => {
    await tab.visit("replay", { queue: "orders", to: "orders", since: "1y6mo" });
    const request = tab.page.waitForRequest((r) => r.postData()?.includes("filter") ?? false);
    await tab.press("Preview");
    const filter = new URLSearchParams(new URLSearchParams((await request).postData() ?? "").get("filter") ?? "");
    assert.equal(Math.round((Date.now() - Date.parse(filter.get("since") ?? "")) / 86_400_000), 365 + 6 * 30);
    await tab.sees("would go to", tab.card("Preview"));
  });

  test("a search ends with the whole of its last unit, and tells of a queue that never existed", async () => {
    await tab.visit("search", { message_id: "cut", type: "publish" });
    await tab.sees("1 event");
    const shown = await tab.page.locator("td time").innerText();
    for (const until of [shown, shown.slice(0, 10)]) {
      await tab.fill({ Since: until, Until: until });
      await tab.press("Search");
      await tab.sees(/1 event .* cut /);
    }
    await tab.visit("search", { queue: "no-such-queue" });
    await tab.sees('Queue "no-such-queue" does not exist, and never did');
  }, /status of 404/);

  test("markup in names, headers and bodies stays text", async () => {
    const markup = `"'><img src=x onerror=alert(1)></td><script>alert(2)</script>&amp;#?%2F`;
    const channel = await broker.connect(markup);
    await channel.assertExchange(markup, "direct", { arguments: { [markup]: markup } });
    await channel.assertQueue(markup);
    await channel.bindQueue(markup, markup, markup);
    channel.publish(markup, markup, Buffer.from(`body ${markup}\u202e`), { messageId: markup, headers: { [markup]: markup }, persistent: true });
    await channel.waitForConfirms();
    await channel.consume(markup, () => {}, { consumerTag: markup });
    await broker.api("PUT", `users/${encodeURIComponent(markup)}`, { password: "secret", tags: "" });
    const noElements = async () => assert.equal(await tab.page.locator("body script, img:not([src='icon.svg'])").count(), 0);

    /** @type {[string, Record<string, string>][]} */
    const pages = [
      ["queues", { filter: "img" }], ["exchanges", {}], ["exchange", { name: markup }], ["bindings", { filter: "img" }], ["connections", {}], ["consumers", {}],
      ["users", {}], ["search", { queue: markup }], ["past", { queue: markup }], ["queue", { name: markup }],
    ];
    for (const [page, params] of pages) {
      await tab.visit(page, params);
      await tab.sees(markup, tab.page.locator("td"));
      await noElements();
    }
    await tab.follow(/^#\d+ "/);
    await tab.sees(markup, tab.page.locator(".timeline"));
    await tab.press(/^Peek at/);
    await tab.sees(`${markup}: ${markup}`, tab.page.getByRole("dialog"));
    await tab.sees(`body ${markup}\\u202e`, tab.page.getByRole("dialog"));
    await noElements();
    await tab.photograph("markup");
    await tab.press("Close");
    await tab.follow("Replay it");
    await tab.press("Preview");
    await tab.sees(markup, tab.card("Preview").locator("td"));
    await noElements();
  });

  test("long names hide no column, and a narrow window scrolls only its tables", async () => {
    const name = "com.example.billing.InvoiceGenerationRequestedEventHandler_error_retry_30000ms";
    const channel = await broker.connect(name);
    await channel.assertQueue(name);
    channel.sendToQueue(name, Buffer.from(""), { messageId: crypto.randomUUID() });
    await channel.waitForConfirms();
    await channel.consume(name, () => {});
    const overflowing = (/** @type {string} */ parts) => tab.page.locator(parts).evaluateAll((all) => all.filter((e) => e.scrollWidth > e.clientWidth).length);
    for (const page of ["queues", "queue", "bindings", "connections", "consumers", "search", "past"]) {
      await tab.visit(page, { name, queue: name, filter: ["queues", "bindings"].includes(page) ? "Invoice" : "" });
      await tab.sees(name, tab.page.locator("td"));
      assert.equal(await overflowing(".scroll"), 0, page);
      await tab.page.setViewportSize({ width: 360, height: 760 });
      assert.equal(await overflowing("html"), 0, page);
      await tab.page.setViewportSize({ width: 1280, height: 760 });
    }
  });

  test("a name that a browser would resolve is refused, and so is a mistake in a filter", async () => {
    await tab.visit("queue", { name: ".." });
    await tab.sees('A browser cannot ask for the name ".."');
    await tab.visit("search", { since: "teatime" });
    await tab.sees(/That did not work "teatime"/);
    await tab.visit("message", { message: "abc" });
    await tab.sees('Message must be a whole number, and not "abc".');
    await tab.visit("search", { where: "size >" });
    assert.match(await tab.page.getByRole("alert").innerText(), /\| size >\n \| \.+\^\n/);
  }, /status of 40[04]/);

  test("a user is told which permissions are missing, and is logged out by a new password", async () => {
    await broker.api("PUT", "users/zo%C3%AB", { password: "sécret", tags: "management" });
    await broker.api("PUT", "permissions/%2F/zo%C3%AB", { configure: "", write: "", read: ".*" });
    await tab.follow("Users");
    await tab.press("Log out");
    assert.equal(await tab.page.evaluate(() => sessionStorage.length), 0);
    await tab.logIn("zoë", "sécret");
    await tab.sees("You do not have permission");
    for (const page of ["users", "past", "postmortem", "replay", "queue"]) {
      await tab.visit(page, { name: "orders" });
      await tab.sees("You do not have permission for this");
    }
    await tab.sees("x-delivery-limit=2");
    await tab.photograph("forbidden");
    await broker.api("PUT", "users/zo%C3%AB", { password: "another" });
    await tab.logIn("guest", "guest");
    await tab.sees("order-3", tab.card("Messages"));
  }, /status of 40[13]/);

  test("a broker that has gone is told of", async () => {
    await tab.follow("Overview");
    await tab.sees("Deepest queues");
    await broker.kill();
    await tab.sees("The broker does not answer");
    await tab.photograph("gone");
  }, /net::ERR_/);
});
