"""The HTTP server of the gateway and the console."""

import asyncio

import uvicorn


class HttpServer(uvicorn.Server):
    """Uvicorn, which by itself wakes ten times a second to see whether it should stop."""

    async def main_loop(self) -> None:
        while not await self.on_tick(0):
            await asyncio.sleep(0.5)
