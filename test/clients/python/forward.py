"""The forwarders of fieldtypes_test.go: forward.py CLIENT QUEUE COUNT."""

import asyncio
import os
import signal
import sys
from typing import Any

import aio_pika
import kombu
import pika

URL = os.environ["AMQP_URL"]
TIME_LIMIT = 60


def next_hop(body: bytes) -> tuple[str, bytes]:
    queue, _, rest = body.partition(b" ")
    return queue.decode(), rest


def by_pika(queue: str, count: int) -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        deliveries = channel.consume(queue, auto_ack=True)
        for _ in range(count):
            _, properties, body = next(deliveries)
            assert properties is not None
            assert body is not None
            to, rest = next_hop(body)
            channel.basic_publish("", to, rest, pika.BasicProperties(headers=properties.headers))


def by_kombu(queue: str, count: int) -> None:
    with kombu.Connection(URL, transport_options={"confirm_publish": True}) as connection:
        producer = kombu.Producer(connection)
        received: list[Any] = []
        source = kombu.Queue(queue, no_declare=True)
        with kombu.Consumer(connection, [source], on_message=received.append, no_ack=True):
            for _ in range(count):
                while not received:
                    connection.drain_events()
                message = received.pop(0)
                to, rest = next_hop(message.body)
                producer.publish(rest, routing_key=to, headers=message.headers)


async def by_aio_pika(queue: str, count: int) -> None:
    async with await aio_pika.connect(URL) as connection:
        channel = await connection.channel()
        async with (await channel.get_queue(queue)).iterator(no_ack=True) as messages:
            for _ in range(count):
                message = await anext(messages)
                to, rest = next_hop(message.body)
                await channel.default_exchange.publish(aio_pika.Message(rest, headers=message.headers), to)


def main(client: str, queue: str, count: str) -> None:
    signal.alarm(TIME_LIMIT)
    if client == "aio-pika":
        asyncio.run(by_aio_pika(queue, int(count)))
    else:
        {"pika": by_pika, "kombu": by_kombu}[client](queue, int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
