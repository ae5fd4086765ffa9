"""Joins transports to the predictor: checks a request's access and size, decodes it, and has it answered.

It owns no socket, and belongs to the event loop's thread. A transport does this, and catches nothing:

    request = gateway.build_request(route, headers, local_address, send)
    request.add_body(chunk)          # for each piece, until the body ends or `request.refusal` is set
    gateway.handle_request(request)  # `send` gets the reply, now or later
    request.release()                # once the caller has read that reply, or has gone

Each step is tried on the loop. One that is too slow for that raises `NeedsThread`, and is done again on a thread.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import NamedTuple

from denserve_serving.budget import Budget
from denserve_serving.errors import DenserveError, TooLargeError, UnavailableError
from denserve_serving.http.access import AccessControl
from denserve_serving.http.context import RequestContext, Services
from denserve_serving.http.request_ids import RequestIds
from denserve_serving.inference.allowance import ON_LOOP, Allowance, NeedsThread
from denserve_serving.inference.encoder import Rows
from denserve_serving.protocols.codecs import EXPLAIN, Codec, Route
from denserve_serving.protocols.compression import inflate
from denserve_serving.protocols.json_body import LARGE_BYTES
from denserve_serving.protocols.native import ExplainCodec
from denserve_serving.protocols.replies import Reply, RequestHeaders
from denserve_serving.scheduling.backlog import Backlog
from denserve_serving.scheduling.batcher import Batcher
from denserve_serving.scheduling.predictor import Predictor
from denserve_serving.scheduling.records import FailedRequest
from denserve_serving.scheduling.registry import LoadingBatcher
from denserve_serving.settings import Settings

_AT_ONCE_BYTES = 1024  # A body up to this size costs too little to wait for a turn.
_MODEST_BYTES = 1 << 18
_MAX_EXPLAINING = 32


class _Lane(NamedTuple):
    """Requests take turns at decoding, so that only one at a time is inflated or parsed but not yet counted."""

    turn: asyncio.Lock
    thread: ThreadPoolExecutor


class Gateway:
    def __init__(self, settings: Settings, access: AccessControl, budget: Budget, predictor: Predictor) -> None:
        self._settings = settings
        self._access = access
        self._predictor = predictor
        self.request_ids = RequestIds(makes_ids=settings.prediction_log is not None)
        self._services = Services(budget, settings.max_body_bytes, self.request_ids, self._publish_failure)
        self._backlog = Backlog(self._start, asyncio.get_running_loop())
        self._tasks: set[asyncio.Task[None]] = set()  # The loop keeps only weak references to them.
        # Modest bodies do not wait for large ones.
        self._modest = _Lane(asyncio.Lock(), ThreadPoolExecutor(1, "denserve-modest"))
        self._large = _Lane(asyncio.Lock(), ThreadPoolExecutor(1, "denserve-large"))
        self._explain_thread = ThreadPoolExecutor(1, "denserve-explain")
        self._explaining = 0

    def build_request(
        self, route: Route, headers: RequestHeaders, local_address: str, send: Callable[[Reply], None]
    ) -> RequestContext:
        """Start a request, with its `refusal` set if the headers alone condemn it. Nothing is sent or counted yet."""
        request = RequestContext(route, headers, send, self._services)
        access = self._access
        try:
            access.check(headers, local_address)
            if access.keys.all:
                access.check_key(headers)
            if request.declared_bytes > self._services.unchecked_bytes:
                self._services.check_body(request.declared_bytes)
                self._services.budget.check(request.declared_bytes)
        except DenserveError as error:
            request.refusal = error
        return request

    def handle_request(self, request: RequestContext) -> None:
        """Answer a request that is whole or refused, through its `send`."""
        origin = request.origin
        origin.received_at = perf_counter()
        if request.refusal is None and (origin.body_bytes > _AT_ONCE_BYTES or request.encoding is not None):
            self._backlog.add(request, origin.body_bytes)
        else:
            self._start(request)

    def close(self) -> None:
        for thread in (self._modest.thread, self._large.thread, self._explain_thread):
            thread.shutdown(wait=False, cancel_futures=True)

    def _start(self, request: RequestContext) -> None:
        """Take the request as far as the loop should, and leave the rest to a task."""
        if request.refusal is not None:
            request.fail(request.refusal)
            return
        chosen = None
        try:
            if request.origin.body_bytes > LARGE_BYTES:
                raise NeedsThread
            if request.encoding is not None:
                self._inflate(request, _MODEST_BYTES)
                request.hold(request.origin.body_bytes)
            if request.route is EXPLAIN:
                raise NeedsThread
            codec = self._decode(request, ON_LOOP)
            chosen = self._predictor.choose(codec, ON_LOOP)
            if not isinstance(chosen, Batcher):
                raise NeedsThread
            self._predictor.submit(chosen, codec.rows(chosen.model, ON_LOOP), codec, request)
        except NeedsThread:
            request.codec = None  # It may hold more than the budget knows of.
            task = asyncio.create_task(self._start_on_threads(request, chosen))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        except Exception as error:
            request.fail(error)

    async def _start_on_threads(self, request: RequestContext, chosen: Batcher | LoadingBatcher | None) -> None:
        """Take the same steps off the loop. A version that was `chosen` stays so, which keeps a canary's share."""
        run = asyncio.get_running_loop().run_in_executor
        allowance = Allowance(is_abandoned=lambda: request.abandoned)
        lane = self._modest
        if request.encoding is not None or request.origin.body_bytes > _MODEST_BYTES:
            lane = self._large
        try:
            if chosen is not None:
                chosen = await _loaded(chosen)
            async with lane.turn:
                allowance.check()
                if request.encoding is not None:
                    await run(lane.thread, self._inflate, request, self._settings.max_body_bytes)
                    request.hold(request.origin.body_bytes)
                codec = await run(lane.thread, self._decode, request, allowance)
                request.forget_body()
                request.hold(request.origin.body_bytes + codec.decoded_bytes)
                batcher = await _loaded(chosen or await self._predictor.choose_off_loop(codec, allowance, lane.thread))
                rows = await run(lane.thread, codec.rows, batcher.model, allowance)
            if isinstance(codec, ExplainCodec):
                await self._explain(request, codec, batcher, rows, allowance)
            self._predictor.submit(batcher, rows, codec, request)
        except Exception as error:
            request.fail(error)

    def _inflate(self, request: RequestContext, max_bytes: int) -> None:
        """Replace a compressed body. On a thread, it may do so since the loop leaves the request alone meanwhile."""
        limit = self._settings.max_body_bytes
        inflated = inflate(request.body, request.encoding or b"", min(max_bytes, limit))
        if inflated is None and max_bytes < limit:
            raise NeedsThread
        if inflated is None:
            raise TooLargeError(f"the body inflates past the limit of {limit:,} bytes", "body_too_large")
        request.replace_body(inflated)

    def _decode(self, request: RequestContext, allowance: Allowance) -> Codec:
        route = request.route
        codec = route.codec(request.body, request.headers, self._settings, allowance)
        if route.model is not None:
            codec.model = route.model
            codec.version = route.version
        request.codec = codec
        return codec

    async def _explain(
        self, request: RequestContext, codec: ExplainCodec, batcher: Batcher, rows: Rows, allowance: Allowance
    ) -> None:
        """Explain rows on the thread that is kept for that, so that no prediction waits for an explanation."""
        if self._explaining >= _MAX_EXPLAINING:
            raise UnavailableError("too many explanations are waiting: try again shortly", "overloaded")
        matrix = batcher.model.encoder.matrix([rows])
        request.hold_rows(matrix.nbytes)
        self._explaining += 1
        try:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._explain_thread, codec.explain, batcher.model, matrix, allowance)
        finally:
            self._explaining -= 1
        request.hold_rows(len(codec.explanations))

    def _publish_failure(self, request: RequestContext, reply: Reply) -> None:
        model_name = None
        if request.codec is not None:
            model_name = self._predictor.model_name(request.codec)
        failure = FailedRequest(request.origin, model_name, reply.error_code, reply.status, request.seconds())
        self._predictor.observers.publish_failure(failure)


async def _loaded(batcher: Batcher | LoadingBatcher) -> Batcher:
    if isinstance(batcher, Batcher):
        return batcher
    return await asyncio.shield(batcher)  # Other requests wait for the same load.
