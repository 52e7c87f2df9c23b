// What holds for every form and button.
import assert from "node:assert/strict";
import { describe } from "node:test";

import { Suite } from "./suite.js";
import { narrow, wide } from "./tab.js";

void describe("forms", () => {
  const suite = new Suite({ stage: (broker) => broker.api("PUT", "queues/%2F/orders", { durable: true }) });
  const copiesOf = async (/** @type {string} */ id) => (await suite.broker.api("GET", "history/messages?queue=orders")).split(`"${id}"`).length - 1;

  suite.test("a double click publishes once, even if the confirm comes between the clicks", async (tab) => {
    await tab.visit("publish", { routing_key: "orders" });
    await tab.fill({ "Message id": "clicked" });
    await tab.page.getByRole("button", { name: "Publish" }).click();
    await tab.sees("The broker has confirmed it.");
    await tab.page.mouse.down({ clickCount: 2 });
    await tab.page.mouse.up({ clickCount: 2 });

    await tab.fill({ "Message id": "entered" });
    await tab.page.locator("main form").evaluate((/** @type {HTMLFormElement} */ form) => [1, 2].forEach(() => form.requestSubmit()));
    await tab.page.locator('a[href$="message_id=entered"]').waitFor();
    assert.deepEqual([await copiesOf("clicked"), await copiesOf("entered")], [1, 1]);
  });

  suite.test("a double click opens one dialog, and leaves it open", async (tab) => {
    await tab.visit("message", { message_id: "clicked" });
    await tab.page.getByRole("button", { name: /^Peek/ }).dblclick();
    await tab.sees("Body", tab.page.getByRole("dialog"));
    assert.equal(await tab.page.locator("dialog").count(), 1);
  });

  suite.test("on a phone the result is in view, and the menu is behind a button", async (tab) => {
    await tab.page.setViewportSize({ ...narrow, height: 600 });
    const inView = (/** @type {string} */ text) => tab.page.getByText(text).evaluate((e) => e.getBoundingClientRect().top >= 0 && e.getBoundingClientRect().bottom <= innerHeight);
    await tab.visit("publish", { routing_key: "orders" });
    await tab.page.getByLabel("Message id", { exact: true }).press("Enter");
    assert.ok(await inView("The broker has confirmed it."));

    await tab.press("Menu");
    await tab.photograph("menu");
    await tab.follow("Search");
    assert.equal(await tab.page.getByRole("navigation").count(), 0);
    await tab.fill({ "Message id": " clicked ", "Event types": "publish" });
    await tab.page.keyboard.press("Enter");
    assert.ok(await inView("1 event"));
    await tab.page.setViewportSize(wide);
  });
});
