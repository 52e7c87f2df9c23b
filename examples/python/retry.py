"""Posts each message to URL. The broker retries failures, and finally dead-letters them."""

import asyncio
import sys
from http import HTTPStatus
from http.client import HTTPException
from urllib.parse import quote_plus
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, Request, UnknownHandler

from aio_pika.abc import AbstractIncomingMessage, FieldValue

import broker

# A message waits 0.5 s, 1 s and 1.5 s between its four deliveries, and then goes to webhooks.dead.
ARGUMENTS: dict[str, FieldValue] = {
    "x-delayed-retry-type": "all",
    "x-delayed-retry-min": 500,
    "x-delivery-limit": 3,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": "webhooks.dead",
}
RETRYABLE = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}


async def main(target: str) -> None:
    async with await broker.connect() as connection:
        channel = await connection.channel()
        # If this process dies, each unacked message uses up a delivery, so prefetch only one.
        await channel.set_qos(prefetch_count=1)
        await channel.declare_queue("webhooks.dead", durable=True)
        queue = await channel.declare_queue("webhooks", durable=True, arguments=ARGUMENTS)
        await broker.consume(queue, lambda message: handle(target, message))


async def handle(target: str, message: AbstractIncomingMessage) -> None:
    status = await asyncio.to_thread(post, target, message)
    if status is None or status >= 500 or status in RETRYABLE:
        print("failed", message.message_id, flush=True)
        await message.reject(requeue=True)  # to try again later
    elif status >= 300:
        print("refused", message.message_id, flush=True)
        await message.reject(requeue=False)  # dead-letter it now, since trying again cannot help
    else:
        print("posted", message.message_id, flush=True)
        await message.ack()


def post(target: str, message: AbstractIncomingMessage) -> int | None:
    """Returns the status of the response, if one came."""
    # Unlike urlopen, this follows no redirect, which could drop the body and still end in success.
    opener = OpenerDirector()
    for handler in HTTPHandler(), HTTPSHandler(), UnknownHandler():
        opener.add_handler(handler)
    # A post that timed out may have arrived, so the receiver needs the id to detect a duplicate.
    request = Request(target, message.body, {"Idempotency-Key": quote_plus(message.message_id or "")})
    try:
        with opener.open(request, timeout=10) as response:
            return int(response.status)
    except (OSError, HTTPException) as error:
        print(error, file=sys.stderr)
        return None


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: retry.py URL")
    asyncio.run(main(sys.argv[1]))
