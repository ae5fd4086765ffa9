"""Joins codecs to the prediction path: from headers and a body to a reply, through a callback.

It owns no socket, so any transport can sit in front of it. It belongs to the event loop's thread.
"""

import asyncio
from collections.abc import Callable

from app.api.guard import Guard, RequestHeaders
from app.api.native import PredictCall
from app.api.replies import JSON, Reply, error_reply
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

    __slots__ = ("abandoned", "call", "model", "rows", "send", "trial")
    call: PredictCall
    model: Model
    rows: Array
    trial: Trial | None

    def __init__(self, send: Callable[[Reply], None]) -> None:
        self.send = send
        self.abandoned = False

    def finish(self, result: Result, start: int, stop: int) -> None:
        try:
            if result.odd is not None:
                self.model.check(result, start, stop, self.call.warnings)
            body = self.call.reply(self.model, result, start, stop)
        except Exception as error:
            self.fail(error)
        else:
            self.send((200, JSON, body))
            if self.trial is not None and self.trial.live is self.model:
                self.trial.offer(self.call.rows, result.values[start:stop])

    def fail(self, error: Exception) -> None:
        self.send(error_reply(error))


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

    def handle(self, body: bytes, send: Callable[[Reply], None]) -> Exchange:
        """Answer an admitted request. `send` is called exactly once, now or later."""
        exchange = Exchange(send)
        if len(body) > LOOP_BYTES:
            self._later(exchange, body, None)
            return exchange
        try:
            exchange.call = call = PredictCall(body, self._settings.max_rows)
            batcher = self._find(exchange, call)
            if type(batcher) is not Batcher:
                self._later(exchange, body, call)
                return exchange
            exchange.model = batcher.model
            exchange.rows = call.rows(batcher.model)
        except Exception as error:
            exchange.fail(error)
        else:
            batcher.submit(exchange)
        return exchange

    def _find(self, exchange: Exchange, call: PredictCall) -> Batcher | Pinned:
        entry = self._registry.catalog.entry(call.model)
        exchange.trial = entry.trial
        return self._registry.choose(entry, call.version)

    def _later(self, exchange: Exchange, body: bytes, call: PredictCall | None) -> None:
        task = asyncio.create_task(self._handle_slowly(exchange, body, call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _handle_slowly(self, exchange: Exchange, body: bytes, call: PredictCall | None) -> None:
        """The same steps, for a large body or a version that must first be loaded."""
        try:
            exchange.call = call = call or await asyncio.to_thread(PredictCall, body, self._settings.max_rows)
            found = self._find(exchange, call)
            batcher = found if isinstance(found, Batcher) else await asyncio.shield(found)
            exchange.model = batcher.model
            exchange.rows = await asyncio.to_thread(call.rows, batcher.model)
        except Exception as error:
            exchange.fail(error)
        else:
            batcher.submit(exchange)
