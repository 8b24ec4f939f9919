"""Checkouts that ask over HTTP, and take little of the machine. A message is an id, a key and a body."""

import asyncio
import json
import time

from tests.harness.deployment import TOKEN


async def at_a_rate(port, messages, rate):
    """Each request's id, reply and seconds, from its planned time. Connections are kept for reuse."""
    idle = []
    start = time.monotonic() + 1

    async def ask(id, body, planned):
        connection = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        reply = await _post(*connection, body)
        idle.append(connection)
        return id, reply, time.monotonic() - planned

    asked = []
    for at, (id, _, body) in enumerate(messages):
        await asyncio.sleep((planned := start + at / rate) - time.monotonic())
        asked.append(asyncio.create_task(ask(id, body, planned)))
    replies = await asyncio.gather(*asked)
    for _, writer in idle:
        writer.close()
    return replies


async def as_fast_as_answered(port, messages, callers):
    """The replies, and how many came in a second."""
    waiting = iter(messages)

    async def caller():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        replies = [await _post(reader, writer, body) for *_, body in waiting]
        writer.close()
        return replies

    started = time.monotonic()
    replies = await asyncio.gather(*(caller() for _ in range(callers)))
    return [one for its in replies for one in its], len(messages) / (time.monotonic() - started)


async def _post(reader, writer, body):
    head = f"POST /v1/transactions HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {TOKEN}\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    headers = await reader.readuntil(b"\r\n\r\n")
    length = headers.lower().partition(b"content-length:")[2].split()[0]
    reply = await reader.readexactly(int(length))
    assert b"application/json" in headers, f"{writer.get_extra_info('peername')} sent {headers + reply}"
    return json.loads(reply)
