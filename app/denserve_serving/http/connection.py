"""uvicorn's connection class, with limits on headers, on connections, and on the time that a caller may take."""

import asyncio
import math
import socket
import struct
import weakref
from contextlib import suppress
from typing import Any, cast

from httptools import HttpParserError
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from denserve_serving.errors import show
from denserve_serving.http.half_close import HeadStart, has_gone
from denserve_serving.http.upgrades import ignore_upgrades
from denserve_serving.http.worker import WorkerApp
from denserve_serving.protocols.replies import RETRY_SECONDS, error_body

MAX_HEADER_BYTES = 1 << 16
_WATCH_SECONDS = 1
_PROBE_SECONDS = 0.02
_HEADER_PUNCTUATION = len(b": \r\n")
# httptools cannot stop between requests, so beyond a declared body it is fed this much at a time.
_SLICE_BYTES = 4096
# A head may have begun in the slice that ended the request before it, and that part of it is not in `_loose_bytes`.
_UNCHECKED_HEADER_BYTES = MAX_HEADER_BYTES - _SLICE_BYTES


class _Flow(FlowControl):
    """Reads no more while requests that were read are waiting. uvicorn would read on after each reply."""

    def __init__(self, transport: asyncio.Transport, connection: Connection) -> None:
        super().__init__(transport)
        self._connection = weakref.proxy(connection)

    def resume_reading(self) -> None:
        if self.read_paused and not self._connection.pipeline and not self._connection.unparsed:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """A watch sees what a connection is doing once a second, and ends one that has done the same for too long.

    That costs a request nothing, where a timer for each would cost a tenth of a prediction.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        ignore_upgrades(self)
        self.flow = _Flow(transport, self)
        self.worker_app = cast(WorkerApp, self.app)  # Only `denserve serve` uses this class.
        self.settings = self.worker_app.settings
        self.app_state["server"] = self.server_state  # Readiness looks there for the drain.
        self.begun = 0  # Requests whose first byte has come.
        self.owed = 0  # Requests whose last byte has come, less the replies.
        self.receiving = False
        self._body_bytes = 0
        # Read since the last piece of a body or end of a request: headers, trailers and chunk extensions.
        self._loose_bytes = 0
        self.unparsed = b""
        self.last_words: bytes | None = None  # Once set, no request follows: it is sent after the replies owed.
        self._shed_at = -math.inf
        self._running: RequestResponseCycle | None = None
        self._seen: tuple[int, str] | None = None  # The request and the activity at the last check.
        self._seconds = 0
        self._watch = self.loop.call_later(_WATCH_SECONDS, self._check_progress)
        if len(self.connections) > self.settings.max_connections:
            self._refuse(503, f"there are over {self.settings.max_connections:,} connections", "overloaded")

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self.unparsed = b""
        # uvicorn tells only the last request that it read, which behind a pipeline is not the one being answered.
        if self._running is not None and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        if len(data) <= _SLICE_BYTES and not self.unparsed:
            self._parse(data)
        else:
            self.unparsed += data
            self._parse_slices()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Stay open for the replies that are owed, since the caller may have closed only its own half."""
        if self.owed <= 0 or self.scheme == "https":
            return False
        self._end_with(b"")
        self.loop.call_later(_PROBE_SECONDS, self._probe)
        return True

    def on_message_begin(self) -> None:
        self.begun += 1
        self.receiving = True
        self._body_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._loose_bytes > _UNCHECKED_HEADER_BYTES and self._headers_too_large():
            self._refuse_headers()
            raise ValueError  # Stops the parser.
        try:
            super().on_headers_complete()
        except HttpParserError as error:
            self._refuse(400, f"the request is not valid HTTP: {show(str(error))}", "invalid_http")
            raise

    def on_body(self, body: bytes) -> None:
        self._loose_bytes = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.owed += 1
        self.receiving = False
        self._loose_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.owed -= 1
        if self.last_words is not None:
            self._end_with(self.last_words)
        shed = self._running is not None and self._running.scope["state"].pop("shed", False)
        super().on_response_complete()
        # The watch closes idle connections. uvicorn's timer would also close one whose next request it has not seen
        # begin: one that takes the fast path, or that was partly read already.
        self._unset_keepalive_if_required()
        if not self.pipeline and self.flow.read_paused:
            self.loop.call_soon(self._read_on)
        elif shed:
            self.was_shed()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "the request is not valid HTTP", "invalid_http")

    def was_shed(self) -> None:
        """Make a caller that is shed again within its Retry-After wait it out, or refusing would be all the work."""
        before = self._shed_at
        self._shed_at = self.loop.time()
        if self._shed_at - before < 2 * RETRY_SECONDS and not self.pipeline and not self.receiving:
            self.flow.pause_reading()
            self.loop.call_later(RETRY_SECONDS, self._read_on)

    def _parse(self, data: bytes | memoryview) -> None:
        if self.last_words is not None:
            return
        self._loose_bytes += len(data)
        super().data_received(data)
        if self._loose_bytes > MAX_HEADER_BYTES:
            self._refuse_headers()

    def _parse_slices(self) -> None:
        """Parse what has been read, as far as a second request. The rest waits, and so does reading."""
        rest = memoryview(self.unparsed)
        begun = self.begun
        while rest and not self.pipeline and self.begun - begun < 2 and not self.transport.is_closing():
            size = _SLICE_BYTES
            if self.receiving:
                size = max(size, int(dict(self.headers).get(b"content-length", 0)) - self._body_bytes)
            self._parse(rest[:size])
            rest = rest[size:]
        self.unparsed = bytes(rest)
        if rest and not self.transport.is_closing():
            self.flow.pause_reading()
            if not self.pipeline:
                self.loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self._parse_slices()
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _probe(self) -> None:
        """Find out, for as long as a reply is owed, whether a caller that has stopped sending has in fact gone."""
        if self.transport.is_closing():
            return
        running = self._running
        is_replying = running is not None and running.response_started and not running.response_complete
        if not is_replying and not isinstance(self.transport, HeadStart):
            self.transport = cast(asyncio.Transport, HeadStart(self.transport))
            if running is not None:
                running.transport = self.transport
        if has_gone(self.transport):
            self.transport.abort()
        else:
            self.loop.call_later(_PROBE_SECONDS, self._probe)

    def _headers_too_large(self) -> bool:
        self._loose_bytes = len(self.url) + sum(
            len(name) + len(value) + _HEADER_PUNCTUATION for name, value in self.headers
        )
        return self._loose_bytes > MAX_HEADER_BYTES

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def _refuse_headers(self) -> None:
        self._refuse(431, f"the headers are over the limit of {MAX_HEADER_BYTES:,} bytes", "headers_too_large")

    def _refuse(self, status: int, message: str, code: str) -> None:
        if self.transport.is_closing() or self.last_words is not None:
            return
        body = error_body(message, code)
        head = STATUS_LINE[status] + b"content-type: application/json\r\ncontent-length: %d\r\n" % len(body)
        if status == 503:
            head += b"retry-after: %d\r\n" % RETRY_SECONDS
        self._end_with(head + b"connection: close\r\n\r\n" + body)

    def _end_with(self, last_words: bytes) -> None:
        """Take no more requests. Once those that came whole are answered, send these bytes and close."""
        if self.last_words is None:
            self.last_words = last_words
        if self.owed <= 0 and not self.transport.is_closing():
            self.transport.write(self.last_words)
            self.transport.close()

    def _activity(self) -> tuple[str, int]:
        """Return what the connection is doing, and for how many seconds it may, or 0 for any time."""
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            return "writing", self.settings.reply_seconds
        if self.receiving and not self.pipeline:
            return "receiving", self.settings.request_seconds
        if self.cycle is None or self.cycle.response_complete:
            return "idle", self.timeout_keep_alive
        return "answering", 0

    def _check_progress(self) -> None:
        self._watch = self.loop.call_later(_WATCH_SECONDS, self._check_progress)
        activity, limit = self._activity()
        if self._seen == (self.begun, activity):
            self._seconds += _WATCH_SECONDS
        else:
            self._seen = (self.begun, activity)
            self._seconds = 0
        if not limit or self._seconds < limit:
            return
        if activity == "writing":
            with suppress(OSError, AttributeError):  # A reset frees what the kernel holds for it too.
                linger = struct.pack("ii", 1, 0)
                self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()
        elif activity == "receiving":
            self._refuse(408, f"the request did not arrive within {limit} s", "too_slow")
        else:
            self.transport.close()
