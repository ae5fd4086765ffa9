"""The fast path: hands a plain prediction request straight to the gateway, and replies in one write.

An ASGI app that does nothing costs more than a prediction. Plain means an HTTP/1.1 POST with a length and one Host,
whose head comes in one read and is accepted by the gateway, on a connection with nothing else under way. uvicorn gets
all other bytes.
"""

import asyncio
import math
from functools import lru_cache
from types import SimpleNamespace

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from denserve_serving.budget import SMALL_BYTES
from denserve_serving.http.connection import Connection
from denserve_serving.http.context import RequestContext
from denserve_serving.protocols.codecs import Route, find_route
from denserve_serving.protocols.replies import Reply

_NOT_PLAIN = frozenset({b"transfer-encoding", b"expect", b"upgrade"})
_MAX_HEAD_BYTES = 8192
_HEAD_END = b"\r\n\r\n"


class _Cycle:
    """Stands where uvicorn keeps the request under way, so that its pipelining and shutdown wait for ours too."""

    message_event = asyncio.Event()  # uvicorn sets it, and nothing waits for it.

    def __init__(self) -> None:
        self.response_complete = True
        self.disconnected = False
        self.keep_alive = True

    @property
    def response_started(self) -> bool:
        """A reply is written all at once. When a drain begins, uvicorn makes one that has not started the last."""
        return self.response_complete


class _FastPath:
    """What a connection keeps for the fast path."""

    __slots__ = ("body_left", "cycle", "headers", "parser", "reading", "unanswered", "unread")

    def __init__(self) -> None:
        self.cycle = _Cycle()
        self.headers: dict[bytes, bytes] = {}
        self.body_left = 0
        self.reading: RequestContext | None = None  # Until it is handed to the gateway.
        self.unanswered: RequestContext | None = None
        self.unread: RequestContext | None = None  # Its reply is in the transport's buffer.
        self.restart_parser()

    def restart_parser(self) -> None:
        """Make a parser that checks heads and collects their headers, and runs no Python to do so."""
        self.parser = HttpRequestParser(SimpleNamespace(on_header=self.headers.__setitem__))


class FastPathConnection(Connection):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._fast = _FastPath()
        super().connection_made(transport)
        self._address = self.server[0] if self.server else ""
        self._gateway = self.worker_app.gateway

    def connection_lost(self, exc: Exception | None) -> None:
        fast = self._fast
        if fast.unanswered is not None:
            fast.unanswered.abandon()
        if fast.reading is not None:
            self._gateway.handle_request(fast.reading)
        self._release_unread()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._release_unread()
        super().resume_writing()

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        fast = self._fast
        start = 0
        if not fast.body_left and not (start := self._begin(data)):
            if fast.cycle.keep_alive:  # Nothing that follows a last request is read.
                super().data_received(data)
            return
        end = start + fast.body_left
        body = data[start:end]
        fast.body_left -= len(body)
        fast.parser.feed_data(body)  # So that it is ready for the next head.
        if not fast.body_left:
            self.receiving = False
            self.owed += 1
        request = fast.reading
        if request is not None:
            request.add_body(body)
            if not fast.body_left or request.refusal is not None:
                fast.reading = None
                self._gateway.handle_request(request)
        if end < len(data) and fast.cycle.keep_alive:
            super().data_received(data[end:])

    def _begin(self, data: bytes) -> int:
        """Make a plain request the one under way, and return its head's length; or return 0, to leave it to uvicorn."""
        if self.owed or self.receiving or self.unparsed or self.flow.write_paused or self.deadline != math.inf:
            return 0
        route = _route_of(data[: data.find(b"\r", 0, _MAX_HEAD_BYTES) + 1])
        size = data.find(_HEAD_END, 0, _MAX_HEAD_BYTES) + len(_HEAD_END)
        fast = self._fast
        if route is None or size < len(_HEAD_END):
            return 0
        head = data[:size]
        if head.lower().count(b"\nhost:") != 1:
            return 0
        fast.headers.clear()
        try:
            fast.parser.feed_data(head)
        except HttpParserError, HttpParserUpgrade:
            fast.restart_parser()
            return 0
        headers = {}
        for name, value in fast.headers.items():
            headers[name.lower()] = value.rstrip(b" \t")
        request = self._gateway.build_request(route, headers, self._address, self._send)
        if request.refusal is not None or not request.declared_bytes or not _NOT_PLAIN.isdisjoint(headers):
            fast.restart_parser()
            return 0
        fast.body_left = request.declared_bytes
        fast.reading = fast.unanswered = request
        fast.cycle.response_complete = False
        fast.cycle.keep_alive = fast.parser.should_keep_alive()
        self.cycle = fast.cycle  # type: ignore[assignment]
        self.begun += 1
        self.receiving = True
        return size

    def _send(self, reply: Reply) -> None:
        transport = self.transport
        fast = self._fast
        request = fast.unanswered
        if request is None:  # Sending has failed part-way. A second reply could pass for the next request's.
            transport.close()
            return
        fast.unanswered = None
        fast.cycle.response_complete = True
        if transport.is_closing():
            request.release()
            return
        body = reply.body
        head = _start_of(reply.status, *self.server_state.default_headers, *reply.headers)
        head += b"content-length: %d\r\n" % len(body)
        if reply.request_id:
            head += b"x-request-id: %b\r\n" % reply.request_id
        if not fast.cycle.keep_alive:
            head += b"connection: close\r\n"
        if len(body) <= SMALL_BYTES:
            transport.write(head + b"\r\n" + body)
        else:
            transport.write(head + b"\r\n")
            transport.write(body)
        if request.held_bytes:
            fast.unread = request
            if not self.flow.write_paused:
                self._release_unread()
        if not fast.cycle.keep_alive:
            transport.close()
        elif self.pipeline or self.last_words is not None:
            self.on_response_complete()
        else:
            self.owed -= 1
            if reply.error_code == "overloaded":
                self.was_shed()

    def _release_unread(self) -> None:
        if self._fast.unread is not None:
            self._fast.unread.release()
            self._fast.unread = None


@lru_cache(maxsize=256)
def _route_of(request_line: bytes) -> Route | None:
    """Return the route of a plain POST. A URL with a query or an escape has none."""
    if not request_line.startswith(b"POST ") or not request_line.endswith(b" HTTP/1.1\r") or not request_line.isascii():
        return None
    return find_route(request_line.decode().removeprefix("POST ").removesuffix(" HTTP/1.1\r"))


@lru_cache(maxsize=16)
def _start_of(status: int, *headers: tuple[bytes, bytes]) -> bytes:
    return STATUS_LINE[status] + b"".join(b"%b: %b\r\n" % header for header in headers)
