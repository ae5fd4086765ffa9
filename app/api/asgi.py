"""The ASGI transport in front of the gateway."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.calls import Route
from app.api.gateway import Gateway
from app.api.guard import Guard
from app.api.replies import Reply, error_reply
from app.errors import DenserveError, UnreadableError


def local_address(scope: Scope) -> str:
    server = scope.get("server")
    return server[0] if server else ""


async def predict(gateway: Gateway, route: Route, scope: Scope, receive: Receive) -> Reply:
    try:
        gateway.admit(headers := dict(scope["headers"]), local_address(scope))
        chunks, size, more = [], 0, True
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise UnreadableError("the caller left before its body was complete", "abandoned")
            chunks.append(message.get("body", b""))
            gateway.check_size(size := size + len(chunks[-1]))
            more = message.get("more_body", False)
    except DenserveError as error:
        return error_reply(error)
    reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
    exchange = gateway.handle(route, headers, b"".join(chunks), reply.set_result)
    del chunks, message
    try:
        return await reply
    except asyncio.CancelledError:
        exchange.abandoned, exchange.send = True, lambda _: None
        raise


async def send_reply(reply: Reply, send: Send) -> None:
    status, headers, body = reply
    headers = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class GuardMiddleware:
    """Puts every route behind the guard."""

    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self.app, self._guard = app, guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                self._guard.check(dict(scope["headers"]), local_address(scope))
            except DenserveError as error:
                return await send_reply(error_reply(error), send)
        return await self.app(scope, receive, send)
