"""An HTTP CONNECT proxy between loopback ports. Freezing its process cuts a worker's network."""

import asyncio
import sys
from contextlib import suppress


async def relay(source, sink):
    with suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
    sink.close()


async def tunnel(client, answer):
    try:
        port = int((await client.readuntil(b"\r\n\r\n")).split()[1].rpartition(b":")[2])
        broker, request = await asyncio.open_connection("127.0.0.1", port)
    except (OSError, EOFError):
        return answer.close()
    answer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return await asyncio.gather(relay(client, request), relay(broker, answer))


async def main():
    await (await asyncio.start_server(tunnel, "127.0.0.1", int(sys.argv[1]))).serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
