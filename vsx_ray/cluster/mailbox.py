"""Named queues that any process of a sweep can reach."""

import asyncio
from collections import defaultdict
from typing import Any


class Mailbox:
    """An async Ray actor."""

    def __init__(self) -> None:
        self._queues: defaultdict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def put(self, names: list[str], item: Any) -> None:
        for name in names:
            self._queues[name].put_nowait(item)

    async def get(self, name: str) -> Any:
        return await self._queues[name].get()

    async def drain(self, name: str) -> list[Any]:
        queue = self._queues[name]
        return [queue.get_nowait() for _ in range(queue.qsize())]
