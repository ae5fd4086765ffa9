"""uvicorn's connection class, with one watch on the clock in place of a timer for each request."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

_WATCH_SECONDS = 1


class Connection(HttpToolsProtocol):
    """The watch sees what a connection is doing once a second, and closes one that has done the same for too long."""

    begun = 0  # Requests whose first byte has come.
    receiving = False
    _running: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._seen: Any = None
        self._seconds = 0
        self._watch = self.loop.call_later(_WATCH_SECONDS, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        # uvicorn tells only the last request that it read, which behind a pipeline is not the one being answered.
        if self._running is not None and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_message_begin(self) -> None:
        self.begun += 1
        self.receiving = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self.receiving = False
        super().on_message_complete()

    def _look(self) -> None:
        idle = not self.receiving and (self.cycle is None or self.cycle.response_complete)
        doing = (self.begun, idle)
        self._seen, self._seconds = doing, self._seconds + _WATCH_SECONDS if doing == self._seen else 0
        if idle and self._seconds >= self.timeout_keep_alive:
            self.transport.close()
        self._watch = self.loop.call_later(_WATCH_SECONDS, self._look)
