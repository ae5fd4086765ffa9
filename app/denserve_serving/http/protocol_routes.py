"""The routes of TensorFlow Serving's REST API and of the Open Inference Protocol, other than those for predictions."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request

from denserve_serving.errors import UnreadableError
from denserve_serving.http import routes
from denserve_serving.http.openapi import path_parameters, refusals
from denserve_serving.http.routes import RunningService
from denserve_serving.inference.model import Model
from denserve_serving.protocols.binary_tensors import NAMES
from denserve_serving.protocols.tf_serving import SIGNATURE, answering
from denserve_serving.runtime.session import Tensor
from denserve_serving.scheduling.batcher import Batcher
from denserve_serving.store.layout import no_such_version, parse_version

router = APIRouter(responses=refusals(400, 404, 503))
Json = dict[str, Any]

TF_SERVING = "TensorFlow Serving"
TF_SERVING_PATHS = ("/v1/models/{name}", "/v1/models/{name}/versions/{version}", "/v1/models/{name}/labels/{label}")
OPEN_INFERENCE = "Open Inference"
OPEN_INFERENCE_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")

_TF_TYPES = {"FP16": "HALF", "FP32": "FLOAT", "FP64": "DOUBLE", "BYTES": "STRING"}


async def model_in_path(request: Request, service: RunningService) -> Model:
    """Return the version that the path names, once it has loaded."""
    path = request.path_params
    entry = service.registry.catalog.entry(path["name"])
    wanted: int | str | None = path.get("label", "live")
    if "version" in path and (wanted := parse_version(path["version"])) is None:
        raise no_such_version(entry.name, path["version"], entry.versions)
    found = service.registry.choose(entry, wanted)
    if not isinstance(found, Batcher):
        found = await asyncio.shield(found)
    return found.model


async def tf_status(request: Request, service: RunningService) -> Json:
    """A version's status. KServe's clients read `name` and `ready`."""
    model = await model_in_path(request, service)
    status = {"version": str(model.version), "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return {"model_version_status": [status], "name": model.name, "ready": True}


async def tf_metadata(request: Request, service: RunningService) -> Json:
    def describe(tensor: Tensor) -> Json:
        kind = NAMES[tensor.dtype]
        shape = {"dim": [{"size": str(size), "name": ""} for size in _shape(model, tensor)], "unknown_rank": False}
        return {"dtype": f"DT_{_TF_TYPES.get(kind, kind)}", "tensor_shape": shape, "name": tensor.name}

    model = await model_in_path(request, service)
    signature = {
        "inputs": {tensor.name: describe(tensor) for tensor in model.signature.inputs},
        "outputs": {tensor.name: describe(tensor) for tensor in answering(model)},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": model.name, "signature_name": "", "version": str(model.version)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


async def tf_other_verb() -> None:
    raise UnreadableError("an ONNX file has no such signature: use :predict", "no_signature")


async def open_metadata(request: Request, service: RunningService) -> Json:
    def describe(tensor: Tensor) -> Json:
        return {"name": tensor.name, "datatype": NAMES[tensor.dtype], "shape": _shape(model, tensor)}

    model = await model_in_path(request, service)
    entry = service.registry.catalog.entry(model.name)
    refused = entry.deployment.refused if entry.deployment else []
    return {
        "name": model.name,
        "versions": [str(version) for version in entry.versions if version not in refused],
        "platform": "onnx_onnxv1",
        "inputs": [describe(tensor) for tensor in model.signature.inputs],
        "outputs": [describe(tensor) for tensor in model.outputs],
    }


async def open_ready(request: Request, service: RunningService) -> Json:
    return {"name": (await model_in_path(request, service)).name, "ready": True}


@router.get("/v1/models", tags=[TF_SERVING])
@router.get("/v2/models", tags=[OPEN_INFERENCE])
async def model_names(service: RunningService) -> Json:
    return {"models": list(service.registry.catalog.entries)}


@router.get("/v2", tags=[OPEN_INFERENCE])
async def open_server(request: Request) -> Json:
    return {
        "name": "denserve",
        "version": request.app.version,
        "extensions": ["binary_tensor_data", "model_configuration"],
    }


@router.get("/v2/health/live", tags=[OPEN_INFERENCE])
async def open_live(service: RunningService) -> Json:
    await routes.live(service)
    return {"live": True}


@router.get("/v2/health/ready", tags=[OPEN_INFERENCE])
async def open_server_ready(request: Request, service: RunningService) -> Json:
    await routes.ready(request, service)
    return {"ready": True}


def _shape(model: Model, tensor: Tensor) -> list[int]:
    """Return a tensor's shape as callers see it: a graph exported for a fixed number of rows takes any number."""
    if model.session.independent and tensor.shape:
        return [-1, *tensor.shape[1:]]
    return list(tensor.shape)


def _add_get(tag: str, path: str, endpoint: Callable[..., Any]) -> None:
    router.add_api_route(path, endpoint, tags=[tag], openapi_extra={"parameters": path_parameters(path)})


for _path in TF_SERVING_PATHS:
    _add_get(TF_SERVING, _path, tf_status)
    _add_get(TF_SERVING, f"{_path}/metadata", tf_metadata)
    for _verb in ("classify", "regress"):
        router.add_api_route(f"{_path}:{_verb}", tf_other_verb, methods=["POST"], include_in_schema=False)
for _path in OPEN_INFERENCE_PATHS:
    _add_get(OPEN_INFERENCE, _path, open_metadata)
    _add_get(OPEN_INFERENCE, f"{_path}/ready", open_ready)
