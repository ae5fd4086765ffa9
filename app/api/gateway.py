"""Joins codecs to the prediction path: from headers and a body to a reply, through a callback.

It owns no socket, so any transport can sit in front of it. It belongs to the event loop's thread.
"""

import asyncio
from collections.abc import Callable

from app.api.calls import Call, Route
from app.api.compression import inflate
from app.api.guard import Guard, RequestHeaders
from app.api.replies import Reply, error_reply
from app.errors import TooLargeError
from app.inference.batcher import Batcher
from app.inference.model import Model, Result
from app.inference.registry import Pinned, Registry
from app.inference.session import Array
from app.inference.trial import Trial
from app.settings import Settings

# A larger body is decoded on a thread, so that other callers are answered meanwhile.
LOOP_BYTES = 4 << 20


class Exchange:
    """One request on its way through a batcher. Its transport sets `abandoned` if the caller goes."""

    __slots__ = ("abandoned", "call", "model", "route", "rows", "send", "trial")
    call: Call
    model: Model
    rows: Array
    trial: Trial | None

    def __init__(self, route: Route, send: Callable[[Reply], None]) -> None:
        self.route, self.send = route, send
        self.abandoned = False

    def finish(self, result: Result, start: int, stop: int) -> None:
        try:
            if result.odd is not None:
                self.model.check(result, start, stop, self.call.warnings)
            reply = self.call.reply(self.model, result, start, stop)
        except Exception as error:
            self.fail(error)
        else:
            self.send(reply)
            if self.trial is not None and self.trial.live is self.model and result.aligned:
                self.trial.offer(self.call.rows, result.values[start:stop])

    def fail(self, error: Exception) -> None:
        self.send(error_reply(error, self.route.misfit_status))


class Gateway:
    def __init__(self, settings: Settings, registry: Registry, guard: Guard) -> None:
        self._settings, self._registry, self._guard = settings, registry, guard
        self._tasks: set[asyncio.Task[None]] = set()

    def admit(self, headers: RequestHeaders, local_address: str) -> None:
        """Refuse what the headers alone condemn, before any of the body is read."""
        self._guard.check(headers, local_address)
        self.check_size(int(headers.get(b"content-length", 0)))

    def check_size(self, size: int) -> None:
        if size > self._settings.max_body_bytes:
            raise TooLargeError(f"the body is over the limit of {self._settings.max_body}", "body_too_large")

    def handle(self, route: Route, headers: RequestHeaders, body: bytes, send: Callable[[Reply], None]) -> Exchange:
        """Answer an admitted request. `send` is called exactly once, now or later."""
        exchange = Exchange(route, send)
        try:
            if len(body) <= LOOP_BYTES and b"content-encoding" not in headers:
                batcher = self._find(exchange, route.call(body, headers, self._settings))
                if type(batcher) is Batcher:
                    exchange.model = batcher.model
                    exchange.rows = exchange.call.rows(batcher.model)
                    batcher.submit(exchange)
                    return exchange
        except Exception as error:
            exchange.fail(error)
            return exchange
        task = asyncio.create_task(self._handle_slowly(exchange, headers, body))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return exchange

    def _find(self, exchange: Exchange, call: Call) -> Batcher | Pinned:
        if (route := exchange.route).model is not None:
            call.model, call.version = route.model, route.version
        entry = self._registry.catalog.entry(call.model)
        exchange.call, exchange.trial = call, entry.trial
        return self._registry.choose(entry, call.version)

    async def _handle_slowly(self, exchange: Exchange, headers: RequestHeaders, body: bytes) -> None:
        """The same steps, for a large or compressed body, or a version that must first be loaded."""
        try:
            found = self._find(exchange, await asyncio.to_thread(self._decode, exchange.route, headers, body))
            batcher = found if isinstance(found, Batcher) else await asyncio.shield(found)
            exchange.model = batcher.model
            exchange.rows = await asyncio.to_thread(exchange.call.rows, batcher.model)
        except Exception as error:
            exchange.fail(error)
        else:
            batcher.submit(exchange)

    def _decode(self, route: Route, headers: RequestHeaders, body: bytes) -> Call:
        body = inflate(body, headers.get(b"content-encoding", b""), self._settings.max_body_bytes)
        return route.call(body, headers, self._settings)
