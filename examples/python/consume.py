"""Keeps one receipt in DIR for each order, however often the order is delivered."""

import asyncio
import hashlib
import os
import sys
import tempfile
from pathlib import Path

from aio_pika.abc import AbstractIncomingMessage

import broker

# The most orders that this consumer may have unacked.
PREFETCH = 10


async def main(directory: Path) -> None:
    """Ends only with a failure. The broker then requeues all that is unacked."""
    async with await broker.connect() as connection:
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=PREFETCH)
        queue = await channel.declare_queue(
            "orders", durable=True, arguments={"x-deduplication-window": 3_600_000}
        )
        await broker.consume(queue, lambda message: handle(directory, message))


async def handle(directory: Path, message: AbstractIncomingMessage) -> None:
    if not message.message_id:
        print("rejected an order without an id", flush=True)
        await message.reject(requeue=False)
        return
    # Deduplicate by id, not by message.redelivered: a replayed copy comes without that flag.
    new = await asyncio.to_thread(book, directory, message.message_id, message.body)
    print("booked" if new else "skipped", message.message_id, flush=True)
    # The ack comes last. A crash before it repeats the delivery, which does no harm.
    await message.ack()


def book(directory: Path, order: str, body: bytes) -> bool:
    """Does the work and remembers the id in one step, as an insert with a unique key would."""
    with tempfile.NamedTemporaryFile(dir=directory, prefix=".draft") as draft:
        draft.write(body)
        draft.flush()
        os.fsync(draft)
        try:
            # The link is atomic. The hash makes a safe file name of any id.
            os.link(draft.name, directory / hashlib.sha256(order.encode()).hexdigest())
        except FileExistsError:
            return False
        finally:
            sync_directory(directory)
    return True


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: consume.py DIR")
    asyncio.run(main(Path(sys.argv[1])))
