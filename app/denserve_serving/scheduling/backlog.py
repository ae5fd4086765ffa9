"""Spreads work over the event loop's turns, so that many requests together hold it up no longer than one does."""

import asyncio
import heapq
from collections.abc import Callable
from itertools import count
from time import perf_counter

_TURN_SECONDS = 0.004
# An item lets those that come after it go first for this long for each of its bytes: 0.1 s for a megabyte.
_SECONDS_PER_BYTE = 1e-7


class Backlog[Item]:
    """Calls `start` for each item, in the loop's next turn or a later one. `start` must not raise."""

    def __init__(self, start: Callable[[Item], None], loop: asyncio.AbstractEventLoop) -> None:
        self._start = start
        self._loop = loop
        self._waiting: list[tuple[float, int, Item]] = []
        self._numbers = count()

    def add(self, item: Item, size_bytes: int = 0) -> None:
        if not self._waiting:
            self._loop.call_soon(self._work)
        due = perf_counter() + size_bytes * _SECONDS_PER_BYTE
        heapq.heappush(self._waiting, (due, next(self._numbers), item))

    def _work(self) -> None:
        end = perf_counter() + _TURN_SECONDS
        try:
            while self._waiting and perf_counter() < end:
                self._start(heapq.heappop(self._waiting)[-1])
        finally:
            if self._waiting:
                self._loop.call_soon(self._work)
