"""One request for predictions, from its headers until its reply is read. It belongs to the event loop's thread."""

import io
from collections.abc import Callable
from time import perf_counter

from denserve_serving.budget import SMALL_BYTES, Budget
from denserve_serving.errors import DenserveError, TooLargeError
from denserve_serving.http.request_ids import RequestIds
from denserve_serving.inference.allowance import abandoned_error
from denserve_serving.protocols.codecs import Codec, Route
from denserve_serving.protocols.json_writer import dumps, dumps_in_pieces
from denserve_serving.protocols.replies import Reply, RequestHeaders, error_reply
from denserve_serving.scheduling.records import Origin, Prediction


class Services:
    """What every request of a worker needs."""

    def __init__(
        self,
        budget: Budget,
        max_body_bytes: int,
        request_ids: RequestIds,
        on_failure: Callable[[RequestContext, Reply], None],
    ) -> None:
        self.budget = budget
        self.max_body_bytes = max_body_bytes
        self.unchecked_bytes = min(SMALL_BYTES, max_body_bytes)  # No limit can refuse a body up to this size.
        self.request_ids = request_ids
        self.on_failure = on_failure

    def check_body(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise TooLargeError(f"the body is over the limit of {self.max_body_bytes:,} bytes", "body_too_large")


class RequestContext:
    """A transport calls `add_body`, `abandon` and `release`. To the predictor, it is the `Caller`."""

    __slots__ = (
        "_body",
        "_send",
        "_services",
        "abandoned",
        "codec",
        "declared_bytes",
        "encoding",
        "headers",
        "held_bytes",
        "origin",
        "refusal",
        "route",
    )

    def __init__(
        self, route: Route, headers: RequestHeaders, send: Callable[[Reply], None], services: Services
    ) -> None:
        self.route = route
        self.headers = headers
        self.declared_bytes = int(headers.get(b"content-length", 0))
        self.encoding = headers.get(b"content-encoding")
        self.origin = Origin(
            route.protocol, route.path, services.request_ids.of(headers), b"x-made-up" in headers, headers
        )
        self.codec: Codec | None = None  # Until the body has been decoded.
        self.refusal: DenserveError | None = None  # Once there is one, no more of the body is wanted.
        self.abandoned = False
        self.held_bytes = 0
        self._body: bytes | io.BytesIO = b""
        self._send = send
        self._services = services

    def add_body(self, chunk: bytes) -> None:
        """Take a piece of the body. Bytes count as they arrive, so that declaring a length holds no room."""
        body = self._body
        if not body:
            self._body = chunk
        else:
            if isinstance(body, bytes):
                self._body = body = io.BytesIO(body)
                body.seek(0, io.SEEK_END)
            body.write(chunk)
        self.origin.body_bytes = size = self.origin.body_bytes + len(chunk)
        if size > self._services.unchecked_bytes:
            try:
                self._services.check_body(size)
                self.hold(size)
            except DenserveError as error:
                self.refusal = error

    @property
    def body(self) -> bytes:
        body = self._body
        return body if isinstance(body, bytes) else body.getvalue()  # That makes no copy.

    def replace_body(self, inflated: bytes) -> None:
        self._body = inflated
        self.encoding = None
        self.origin.body_bytes = len(inflated)

    def forget_body(self) -> None:
        """Let go of the body, of which the codec has kept what it needs."""
        self._body = b""

    def abandon(self) -> None:
        """Note that the caller has gone, so that the work is skipped or stopped."""
        self.abandoned = True
        if self.refusal is None:
            self.refusal = abandoned_error()

    def hold(self, size: int) -> None:
        """Count this request as `size` bytes of the budget, or raise if they do not fit."""
        self._services.budget.check(size, self.held_bytes)
        self._count_as(size)

    def hold_rows(self, size: int) -> None:
        self.hold(max(self.held_bytes, self.origin.body_bytes) + size)

    def release(self) -> None:
        """Give its room in the budget back, once the reply has been read or never will be."""
        self._count_as(0)

    def write(self, prediction: Prediction, large: bool) -> Reply:
        assert self.codec is not None
        writer = dumps_in_pieces if large else dumps
        return self.codec.reply(prediction.model, prediction.result, prediction.start, prediction.stop, writer)

    def answer(self, reply: Reply) -> None:
        if self.held_bytes or len(reply.body) > SMALL_BYTES:
            self._count_as(len(reply.body))
        reply.request_id = self.origin.request_id
        self._send(reply)
        self.codec = None
        self._body = b""

    def fail(self, error: Exception) -> None:
        reply = error_reply(error, self.route.invalid_status)
        # Its frames hold the body and this request, in a cycle that is slow to be collected.
        error.__traceback__ = None
        self._services.on_failure(self, reply)
        self.answer(reply)

    def seconds(self) -> float:
        """Return the time since the request's last byte."""
        return perf_counter() - self.origin.received_at

    def _count_as(self, size: int) -> None:
        self._services.budget.request_bytes += size - self.held_bytes
        self.held_bytes = size
