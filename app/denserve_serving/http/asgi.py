"""The ASGI transport in front of the gateway."""

import asyncio

from starlette.types import Receive, Scope, Send

from denserve_serving.http.context import RequestContext
from denserve_serving.http.gateway import Gateway
from denserve_serving.protocols.codecs import Route
from denserve_serving.protocols.replies import Reply

# A caller is watched for leaving only once it has waited this long, since watching costs more than most answers.
_WATCH_AFTER_SECONDS = 0.01
_PIECE_BYTES = 1 << 17


def local_address(scope: Scope) -> str:
    server = scope.get("server")
    return server[0] if server else ""


def route_path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path


async def predict(gateway: Gateway, route: Route, scope: Scope, receive: Receive, send: Send) -> None:
    """Read a request for predictions, and send the gateway's reply."""
    loop = asyncio.get_running_loop()
    answered: asyncio.Future[Reply] = loop.create_future()

    def set_reply(reply: Reply) -> None:
        if answered.done():  # It is cancelled if this task was.
            request.release()
        else:
            answered.set_result(reply)

    request = gateway.build_request(route, dict(scope["headers"]), local_address(scope), set_reply)
    try:
        await _hand_over(gateway, request, receive)
        if not answered.done():
            watch = _DisconnectWatch(loop, request, receive)
            try:
                await answered
            finally:
                watch.cancel()
        reply = answered.result()
        if reply.error_code == "overloaded":
            scope.get("state", {})["shed"] = True  # For `Connection`.
        await send_reply(reply, send)
    finally:
        answered.cancel()
        if answered.cancelled():
            request.abandon()
        else:
            request.release()


async def _hand_over(gateway: Gateway, request: RequestContext, receive: Receive) -> None:
    try:
        while request.refusal is None:
            message = await receive()
            if message["type"] != "http.request":
                request.abandon()
                break
            request.add_body(message.get("body", b""))
            if not message.get("more_body"):
                break
    except BaseException:
        request.abandon()
        raise
    finally:
        gateway.handle_request(request)  # Even an abandoned one, which must be counted and give its bytes back.


async def send_reply(reply: Reply, send: Send) -> None:
    """Send a large body in pieces. The server takes each only once the caller has read those before it."""
    body = reply.body
    headers = [*reply.headers, (b"content-length", b"%d" % len(body))]
    if reply.request_id:
        headers.append((b"x-request-id", reply.request_id))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    for at in range(0, len(body), _PIECE_BYTES):
        end = at + _PIECE_BYTES
        await send({"type": "http.response.body", "body": body[at:end], "more_body": end < len(body)})


class _DisconnectWatch:
    """Abandons a request if its caller goes while it waits."""

    __slots__ = ("_receive", "_request", "_waiting")

    def __init__(self, loop: asyncio.AbstractEventLoop, request: RequestContext, receive: Receive) -> None:
        self._request = request
        self._receive = receive
        self._waiting: asyncio.TimerHandle | asyncio.Task[None] = loop.call_later(_WATCH_AFTER_SECONDS, self._start)

    def cancel(self) -> None:
        self._waiting.cancel()

    def _start(self) -> None:
        self._waiting = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._request.abandon()
