// A bad day at a shop, staged over AMQP.
import { setTimeout as sleep } from "node:timers/promises";

/** @import { ConfirmChannel, ConsumeMessage } from "amqplib" */
/** @import { Broker } from "./broker.js" */

/** Returns once the broker has started again. @param {Broker} broker */
export async function stage(broker) {
  const shop = await broker.connect("shop");
  await shop.assertExchange("shop", "topic");
  await shop.assertQueue("orders.dead");
  await shop.assertQueue("orders", {
    arguments: { "x-queue-type": "quorum", "x-delivery-limit": 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dead" },
  });
  await shop.bindQueue("orders", "shop", "order.*");

  // Order 3 is poison: it fails three times, and is dead-lettered.
  await order(shop, [1, 2, 3]);
  const billing = await broker.connect("billing-1");
  await take(billing, "worker-1", 1, 5, (m) => (m.properties.messageId === "order-3" ? billing.nack(m) : billing.ack(m)));
  await billing.close();

  // Orders 4 to 6 are purged.
  await order(shop, [4, 5, 6]);
  await (await broker.connect("anns-laptop")).purgeQueue("orders");

  // The broker is killed while a worker holds orders 7 and 8.
  await order(shop, [7, 8, 9]);
  await take(await broker.connect("billing-2"), "worker-2", 2, 2, () => {});
  await broker.kill();
  await broker.start();
}

/** @param {ConfirmChannel} channel @param {number[]} numbers */
async function order(channel, numbers) {
  for (const n of numbers) {
    const body = JSON.stringify({ order: n, total: n === 3 ? "12,50" : 10 * n });
    channel.publish("shop", "order.placed", Buffer.from(body), { messageId: `order-${n}`, contentType: "application/json", persistent: true });
    await channel.waitForConfirms();
    // The console shows milliseconds, and each order is to have one of its own.
    await sleep(2);
  }
}

/**
 * Consumes orders, and returns once it has handled so many deliveries.
 * @param {ConfirmChannel} channel @param {string} consumerTag @param {number} prefetch @param {number} count @param {(m: ConsumeMessage) => void} handle
 */
async function take(channel, consumerTag, prefetch, count, handle) {
  await channel.prefetch(prefetch);
  await new Promise((resolve, reject) => {
    const work = async (/** @type {ConsumeMessage} */ m) => {
      await sleep(40);
      handle(m);
      if (--count === 0) resolve(undefined);
    };
    channel.consume("orders", (m) => void (m && work(m)), { consumerTag }).catch(reject);
  });
}
