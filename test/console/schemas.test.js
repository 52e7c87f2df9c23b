// Binary bodies in Peek and in searches, and the schemas that Protobuf needs.
import { join } from "node:path";
import { describe } from "node:test";

import { Suite } from "./suite.js";

/** @import { Tab } from "./tab.js" */

const testdata = join(import.meta.dirname, "../../internal/codec/testdata");

void describe("schemas", () => {
  const suite = new Suite({
    async stage(broker) {
      const channel = await broker.connect("shop");
      await channel.assertQueue("orders");
      channel.sendToQueue("orders", Buffer.from("82a17a01a26964cf0020000000000001", "hex"), { messageId: "packed", contentType: "application/x-msgpack" });
      channel.sendToQueue("orders", Buffer.from("08e7241801", "hex"), { messageId: "proto", contentType: "application/x-protobuf" });
      await channel.waitForConfirms();
    },
  });
  const dialog = (/** @type {Tab} */ tab) => tab.page.getByRole("dialog");

  /** @param {Tab} tab @param {string} id @param {string} text */
  async function peek(tab, id, text) {
    await tab.visit("message", { message_id: id });
    await tab.press(/^Peek/);
    await tab.sees(text, dialog(tab));
  }

  suite.test("MessagePack needs none", (tab) => peek(tab, "packed", 'decoded from MessagePack { "z": 1, "id": 9007199254740993 }'));

  suite.test("one that is uploaded decodes what was published before", async (tab) => {
    await peek(tab, "proto", "No schema gives its type.");
    await tab.follow("Add a schema.");
    await tab.press("Add a schema");
    await tab.page.getByLabel("Descriptor set").setInputFiles(join(testdata, "shop.proto"));
    await tab.fill({ "Types by routing key, one a line": "orders=shop.Order\n" });
    await tab.press("Add");
    await tab.sees("The file is .proto source", dialog(tab));
    await tab.photograph("schemas-add");
    await tab.page.getByLabel("Descriptor set").setInputFiles(join(testdata, "shop.pb"));
    await tab.press("Add");
    await tab.sees("Added shop", dialog(tab));
    await tab.press("Close");
    await tab.sees(/shop \/ 5 types Routing key orders: shop.Order .* guest/);
    await tab.photograph("schemas");

    await peek(tab, "proto", 'decoded from Protobuf shop.Order { "customer_id": 4711, "email": "", "status": "PAID"');
    await tab.photograph("schemas-peek");
    await tab.visit("search", { search: "paid" });
    await tab.sees(/#\d+ proto/);

    await tab.visit("schemas");
    await tab.press("Delete shop");
    await tab.press("Delete the schema");
    await tab.sees("There are no schemas.");
  }, /status of 400/);
});
