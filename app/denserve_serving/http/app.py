"""Makes the FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from denserve_serving.console import routes as console_routes
from denserve_serving.errors import DenserveError, InputError, show
from denserve_serving.http import outcome_routes, protocol_routes, routes, triton_routes
from denserve_serving.http.middleware import AccessMiddleware
from denserve_serving.http.openapi import openapi_document
from denserve_serving.http.prediction_routes import prediction_routes
from denserve_serving.http.service import run_service
from denserve_serving.protocols.replies import error_body, error_reply
from denserve_serving.settings import Settings

_ROUTING_CODES = {404: "no_such_route", 405: "wrong_method"}


def create_app(settings: Settings) -> FastAPI:
    """Return an application that serves the store. It loads nothing until its lifespan starts."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with run_service(settings) as service:
            app.state.service = service
            yield

    app = FastAPI(
        title="denserve",
        summary="Decisions from a table, over HTTP.",
        version=version("denserve"),
        lifespan=lifespan,
        openapi_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={
            DenserveError: _handle_error,
            HTTPException: _handle_routing_error,
            RequestValidationError: _handle_bad_parameter,
            Exception: _handle_error,
        },
    )
    app.add_middleware(AccessMiddleware, settings)
    app.router.routes.extend(prediction_routes())
    app.add_route("/openapi.json", openapi_document)
    app.include_router(routes.router)
    app.include_router(outcome_routes.router)
    if settings.accept_outcomes:
        app.include_router(outcome_routes.accepting_router)
    app.include_router(protocol_routes.router)
    app.include_router(triton_routes.router)
    app.include_router(console_routes.router)
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    invalid_status = 422
    if request.scope["path"].startswith(("/v1/", "/v2/")):
        invalid_status = 400
    reply = error_reply(error, invalid_status)
    return Response(reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers})


async def _handle_bad_parameter(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    return await _handle_error(request, InputError(f"{show(problem['loc'][-1])}: {problem['msg']}", "invalid_field"))


async def _handle_routing_error(request: Request, error: HTTPException) -> Response:
    code = _ROUTING_CODES.get(error.status_code, "refused")
    body = error_body(f"{request.method} {show(request.scope['path'])}: {error.detail}. /docs lists the routes", code)
    return Response(body, error.status_code, error.headers, "application/json")
