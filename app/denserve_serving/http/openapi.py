"""The OpenAPI document, and the parts of it that routes share."""

import copy
import re
from typing import Any

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from denserve_serving.http.schemas import ErrorReply
from denserve_serving.http.service import service_of
from denserve_serving.scheduling.catalog import Catalog

_MEANINGS = {
    400: "The body is unreadable.",
    401: "No valid API key.",
    403: "The request came from a foreign web page.",
    404: "No such model or version.",
    413: "Too large.",
    422: "The request does not fit the model.",
    503: "Overloaded, not ready, or the model failed to load.",
}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Describe a route's errors: these, and those that any route may give."""
    return {status: {"model": ErrorReply, "description": _MEANINGS[status]} for status in (401, 403, *statuses)}


def path_parameters(path: str) -> list[dict[str, Any]]:
    """Describe the parameters of a path whose endpoint does not declare them."""
    names = re.findall(r"\{(\w+)\}", path)
    return [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]


def json_body(schema: dict[str, Any]) -> dict[str, Any]:
    return {"required": True, "content": {"application/json": {"schema": schema}}}


async def openapi_document(request: Request) -> Response:
    service = service_of(request.app)
    document = copy.deepcopy(request.app.openapi())
    if service.access.keys.all:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    if service.access.has_key(dict(request.scope["headers"])):
        _add_examples(document, service.registry.catalog)
    return JSONResponse(document)


def _add_examples(document: dict[str, Any], catalog: Catalog) -> None:
    """Make examples from the models that serve now, the default first, so that each of them runs."""
    bodies: dict[str, Any] = {}
    names = {}
    for name in sorted(catalog.entries, key=lambda name: name != catalog.default):
        live = catalog.entries[name].live
        if live is None:
            continue
        row = live.model.typical_row()
        named = dict(zip(live.model.encoder.names, row, strict=True))
        bodies[f"{name}, by position"] = {"value": {"model": name, "instances": [row]}}
        bodies[f"{name}, by name"] = {"value": {"model": name, "instances": [named]}}
        names[name] = {"value": name}
    for path in ("/predict", "/explain"):
        document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["examples"] = bodies
    for operations in document["paths"].values():
        for operation in operations.values():
            for parameter in operation.get("parameters", []):
                if parameter["name"] == "name":
                    parameter["examples"] = names
