// The forwarder of fieldtypes_test.go: forward.js QUEUE COUNT.

import assert from "node:assert/strict";
import { argv, env } from "node:process";
import { setTimeout } from "node:timers";
import amqp from "amqplib";

const [queue, count] = argv.slice(2);
setTimeout(() => assert.fail("messages are missing"), 60_000).unref();

const connection = await amqp.connect(env.AMQP_URL ?? assert.fail("AMQP_URL is not set"));
const channel = await connection.createConfirmChannel();
let left = Number(count);
await new Promise((resolve) => {
  void channel.consume(
    queue,
    (message) => {
      assert.ok(message);
      const space = message.content.indexOf(" ");
      const next = message.content.subarray(0, space).toString();
      channel.sendToQueue(next, message.content.subarray(space + 1), { headers: message.properties.headers });
      if (--left === 0) resolve(undefined);
    },
    { noAck: true },
  );
});
await channel.waitForConfirms();
await connection.close();
