"""The fast path: hands a plain prediction request from httptools straight to the gateway, and replies in one write.

An ASGI app that does nothing costs more than a prediction. Plain means an HTTP/1.1 POST with a length, on a connection
with nothing else under way, whose headers the gateway accepts. Anything else is left to uvicorn.
"""

import asyncio
import math
from functools import lru_cache

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from denserve_serving.budget import SMALL_BYTES
from denserve_serving.http.connection import UNCHECKED_HEADER_BYTES, Connection
from denserve_serving.http.context import RequestContext
from denserve_serving.protocols.codecs import Route, find_route
from denserve_serving.protocols.replies import Headers, Reply

_NOT_PLAIN = frozenset({b"transfer-encoding", b"expect", b"upgrade"})


class _Cycle:
    """Stands where uvicorn keeps the request under way, so that its pipelining and shutdown wait for ours too."""

    message_event = asyncio.Event()  # uvicorn sets it, and nothing waits for it.

    def __init__(self) -> None:
        self.response_complete = True
        self.response_started = False
        self.disconnected = False
        self.keep_alive = True


class FastPathConnection(Connection):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._own_cycle = _Cycle()
        self._on_fast_path = False  # Whether the request being read has taken it.
        self._reading: RequestContext | None = None  # Until it is handed to the gateway.
        self._unanswered: RequestContext | None = None
        self._unread: RequestContext | None = None  # Its reply is in the transport's buffer.
        super().connection_made(transport)
        self._address = self.server[0] if self.server else ""
        self._gateway = self.worker_app.gateway

    def connection_lost(self, exc: Exception | None) -> None:
        if self._unanswered is not None:
            self._unanswered.abandon()
            self._hand_over()
        self._release_unread()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._release_unread()
        super().resume_writing()

    def on_message_begin(self) -> None:
        # uvicorn's own version also builds an ASGI scope, which `on_headers_complete` asks for only if it is needed.
        self.begun += 1
        self.receiving = True
        self.body_bytes = 0
        self.url = b""
        self.headers = []
        self.expect_100_continue = False

    def on_headers_complete(self) -> None:
        parser = self.parser
        headers = dict(self.headers)
        route = _route_of(self.url)
        if (
            route is not None
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and _NOT_PLAIN.isdisjoint(headers)
            and (self.cycle is None or self.cycle.response_complete)
            and self.loose_bytes <= UNCHECKED_HEADER_BYTES
            and not self.flow.write_paused
            and self.deadline == math.inf
        ):
            request = self._gateway.build_request(route, headers, self._address, self._send)
            if request.refusal is None:
                cycle = self._own_cycle
                cycle.response_complete = False
                cycle.keep_alive = parser.should_keep_alive()
                self.cycle = cycle  # type: ignore[assignment]
                self._on_fast_path = True
                self._reading = self._unanswered = request
                return
        parsed = self.url, self.headers, self.expect_100_continue
        HttpToolsProtocol.on_message_begin(self)
        self.url, self.headers, self.expect_100_continue = parsed
        self.scope["headers"] = self.headers
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._on_fast_path:
            super().on_body(body)
            return
        self.loose_bytes = 0
        self.body_bytes += len(body)
        request = self._reading
        if request is not None:
            request.add_body(body)
            if request.refusal is not None:
                self._hand_over()

    def on_message_complete(self) -> None:
        if not self._on_fast_path:
            super().on_message_complete()
            return
        self._on_fast_path = False
        self.owed += 1
        self.receiving = False
        self.loose_bytes = 0
        self._hand_over()

    def _hand_over(self) -> None:
        """Give the gateway the request that is being read, unless it has it already."""
        request = self._reading
        if request is not None:
            self._reading = None
            self._gateway.handle_request(request)

    def _send(self, reply: Reply) -> None:
        transport = self.transport
        request = self._unanswered
        if request is None:  # Sending has failed part-way. A second reply could pass for the next request's.
            transport.close()
            return
        self._unanswered = None
        cycle = self._own_cycle
        cycle.response_complete = True
        if transport.is_closing():
            request.release()
            return
        body = reply.body
        head = b"%b%bcontent-length: %d\r\n" % (
            STATUS_LINE[reply.status],
            _lines(self.server_state.default_headers + reply.headers),
            len(body),
        )
        if reply.request_id:
            head += b"x-request-id: %b\r\n" % reply.request_id
        if not cycle.keep_alive:
            head += b"connection: close\r\n"
        if len(body) <= SMALL_BYTES:
            transport.write(b"%b\r\n%b" % (head, body))
        else:
            transport.write(head + b"\r\n")
            transport.write(body)
        if request.held_bytes:
            self._unread = request
            if not self.flow.write_paused:
                self._release_unread()
        if not cycle.keep_alive:
            transport.close()
        elif self.pipeline or self.last_words is not None:
            self.on_response_complete()
        else:
            self.owed -= 1
            if reply.error_code == "overloaded":
                self.was_shed()

    def _release_unread(self) -> None:
        if self._unread is not None:
            self._unread.release()
            self._unread = None


@lru_cache(maxsize=256)
def _route_of(url: bytes) -> Route | None:
    """Return a URL's route. One with a query or an escape has none, and so is left to uvicorn."""
    if not url.isascii():
        return None
    return find_route(url.decode())


def _lines(headers: Headers) -> bytes:
    lines = b""
    for header in headers:
        lines += b"%b: %b\r\n" % header
    return lines
