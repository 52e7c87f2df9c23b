"""Helpers that the examples share."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from typing import NoReturn

import aio_pika
from aio_pika.abc import AbstractConnection, AbstractIncomingMessage, AbstractQueue, FieldValue


async def connect() -> AbstractConnection:
    # connect_robust resends nothing, so the examples see each failure themselves.
    url = os.environ.get("SPOOR_URL") or "amqp://guest:guest@127.0.0.1:5672/"
    return await aio_pika.connect(url, timeout=30)


async def consume(
    queue: AbstractQueue,
    handle: Callable[[AbstractIncomingMessage], Awaitable[None]],
    arguments: dict[str, FieldValue] | None = None,
) -> NoReturn:
    """Consumes with manual acks, and exits once the handler fails or the queue is unreachable."""
    messages = queue.iterator(no_ack=False, arguments=arguments)
    channel = await queue.channel.get_underlay_channel()
    # Left alone, the iterator would wait for ever on a queue that was deleted.
    closing: list[asyncio.Future[None]] = []

    def stop(_: object) -> None:
        closing.append(asyncio.ensure_future(messages.close()))

    channel.on_consumer_cancel_callbacks.add(stop)
    async with messages:
        async for message in messages:
            await handle(message)
    await asyncio.gather(*closing)
    sys.exit("the connection or the queue is gone")
