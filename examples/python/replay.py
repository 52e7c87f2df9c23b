"""Prints a stream from OFFSET on, and then waits for more. Reading removes nothing."""

import asyncio
import sys

from aio_pika.abc import AbstractIncomingMessage

import broker


async def main(offset: int) -> None:
    async with await broker.connect() as connection:
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=100)
        stream = await channel.declare_queue(
            "orders.history", durable=True, arguments={"x-queue-type": "stream", "x-max-age": "7D"}
        )
        await broker.consume(stream, handle, {"x-stream-offset": offset})


async def handle(message: AbstractIncomingMessage) -> None:
    # To resume later, store this offset with the result of the work, and ask for the one after it.
    print(message.headers["x-stream-offset"], message.message_id, flush=True)
    # On a stream, an ack only makes room for the next delivery.
    await message.ack()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: replay.py OFFSET")
    asyncio.run(main(int(sys.argv[1])))
