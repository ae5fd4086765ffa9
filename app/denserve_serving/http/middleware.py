"""The innermost middleware. It hands predictions to the gateway, since FastAPI's routing costs more than they do.

For every other request it does what the gateway does for those: checks access, counts, logs, and echoes its id.
"""

from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from denserve_serving.errors import DenserveError
from denserve_serving.http.access import OUTCOMES_PATH
from denserve_serving.http.asgi import local_address, predict, route_path, send_reply
from denserve_serving.http.service import service_of
from denserve_serving.monitoring.access_log import log_request
from denserve_serving.protocols.codecs import find_route
from denserve_serving.protocols.replies import error_reply
from denserve_serving.settings import Settings

_HEALTH_PATHS = frozenset({"/health/live", "/health/ready", "/ping", "/v2/health/live", "/v2/health/ready"})
# These show no model. The OpenAPI document leaves its examples out for a caller with no key.
_KEYLESS_PATHS = _HEALTH_PATHS | {"/", "/docs", "/openapi.json"}


class AccessMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self._aliases = {("POST", settings.predict_route): "/predict", ("GET", settings.health_route): "/health/ready"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        if path := self._aliases.get((scope["method"], scope["path"])):
            scope = {**scope, "path": path}
        if scope["method"] == "POST" and (route := find_route(route_path(scope))):
            await predict(service_of(scope["app"]).gateway, route, scope, receive, send)
        else:
            await self._handle(scope, receive, send)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        service = service_of(scope["app"])
        path = route_path(scope)
        headers = dict(scope["headers"])
        identity = service.gateway.request_ids.of(headers)
        service.counters.increment("other_requests", _kind(path))

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                if identity:
                    message["headers"] = [*message["headers"], (b"x-request-id", identity)]
                if service.settings.access_log:
                    log_request(scope["method"], path, message["status"], perf_counter() - started, identity)
            await send(message)

        try:
            service.access.check(headers, local_address(scope))
            if path == OUTCOMES_PATH and service.outcomes is not None:
                service.access.check_outcome_key(headers)
            elif path not in _KEYLESS_PATHS and not path.startswith("/console/"):
                service.access.check_key(headers)
        except DenserveError as error:
            await send_reply(error_reply(error), send_with_id)
        else:
            await self.app(scope, receive, send_with_id)


def _kind(path: str) -> str:
    if path in _HEALTH_PATHS:
        return "health"
    if path == "/metrics":
        return "metrics"
    return "other"
