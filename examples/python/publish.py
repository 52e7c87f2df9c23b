"""Sends COUNT orders, and resends the unconfirmed ones after a failure."""

import asyncio
import sys

import aio_pika
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError

import broker

BATCH_SIZE = 100
ATTEMPTS = 10
# This must outlast all the attempts: within it, the queue drops a second message with the same id.
WINDOW_MS = 3_600_000


async def main(count: int) -> None:
    # An id comes from the order and not from the attempt, so a resent order has the same one.
    pending = [f"order-{n + 1}" for n in range(count)]
    for _ in range(ATTEMPTS):
        try:
            await send(pending)
        except* (AMQPError, ChannelInvalidStateError, OSError) as failures:
            print(f"{len(pending)} unconfirmed: {failures.exceptions[0]!r}", file=sys.stderr)
        if not pending:
            print("confirmed", count)
            return
        await asyncio.sleep(1)
    sys.exit("giving up")


async def send(pending: list[str]) -> None:
    """Publishes over one connection, and leaves in the list the ids that are still unconfirmed."""
    async with await broker.connect() as connection:
        # An unroutable message is confirmed too, so its return must count as a failure.
        channel = await connection.channel(publisher_confirms=True, on_return_raises=True)
        await channel.declare_queue("orders", durable=True, arguments={"x-deduplication-window": WINDOW_MS})
        while pending:
            # Each publish waits for its confirm. Together, they share a sync of the disk.
            async with asyncio.timeout(30), asyncio.TaskGroup() as batch:
                for order in pending[:BATCH_SIZE]:
                    message = aio_pika.Message(
                        f"details of {order}".encode(),
                        message_id=order,
                        delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
                    )
                    batch.create_task(channel.default_exchange.publish(message, "orders", mandatory=True))
            del pending[:BATCH_SIZE]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: publish.py COUNT")
    asyncio.run(main(int(sys.argv[1])))
