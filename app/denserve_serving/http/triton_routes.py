"""Triton's own routes, which its tools ask before they send rows: a model's config, and the repository's index."""

from fastapi import APIRouter, Request

from denserve_serving.http.openapi import path_parameters, refusals
from denserve_serving.http.protocol_routes import OPEN_INFERENCE, OPEN_INFERENCE_PATHS, Json, model_in_path
from denserve_serving.http.routes import RunningService
from denserve_serving.inference.allowance import UNLIMITED
from denserve_serving.protocols.binary_tensors import NAMES
from denserve_serving.protocols.json_body import read_object
from denserve_serving.runtime.session import Tensor
from denserve_serving.scheduling.catalog import ModelEntry

router = APIRouter(responses=refusals(400, 404, 503), tags=[OPEN_INFERENCE])

_MAX_INDEX_REQUEST_BYTES = 1024


async def model_config(request: Request, service: RunningService) -> Json:
    """What Triton would report for this version. It is worked out from the graph, and not from any config.pbtxt."""
    model = await model_in_path(request, service)
    is_batched = model.session.independent and all(tensor.shape for tensor in (*model.signature.inputs, *model.outputs))

    def describe(tensor: Tensor) -> Json:
        kind = NAMES[tensor.dtype].replace("BYTES", "STRING")
        return {
            "name": tensor.name,
            "data_type": f"TYPE_{kind}",
            "dims": tensor.shape[1:] if is_batched else tensor.shape,
        }

    config = {
        "name": model.name,
        "platform": "onnxruntime_onnx",
        "backend": "onnxruntime",
        "max_batch_size": service.settings.max_rows if is_batched else 0,
        "input": [
            describe(tensor) | {"is_shape_tensor": False, "optional": False} for tensor in model.signature.inputs
        ],
        "output": [describe(tensor) | {"is_shape_tensor": False} for tensor in model.outputs],
    }
    if is_batched:
        config["dynamic_batching"] = {}
    return config


@router.post("/v2/repository/index")
async def repository_index(request: Request, service: RunningService) -> list[Json]:
    """Every version that takes traffic and, unless the body is `{"ready": true}`, all that fails to."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_INDEX_REQUEST_BYTES:
            break
    catalog = service.registry.catalog
    index = [line for entry in catalog.entries.values() for line in _index_lines(entry)]
    index += [{"name": name, "state": "UNAVAILABLE", "reason": cause} for name, cause in catalog.unserved.items()]
    if body and read_object(body, UNLIMITED).get("ready") is True:
        return [line for line in index if line["state"] == "READY"]
    return index


def _index_lines(entry: ModelEntry) -> list[Json]:
    batchers = [entry.live, entry.comparison.batcher if entry.comparison else None]
    serving = [batcher.model.version for batcher in batchers if batcher is not None]
    lines = [{"name": entry.name, "version": str(version), "state": "READY"} for version in serving]
    for version, cause in entry.failures.items():
        if version is not None and version not in serving:
            lines.append({"name": entry.name, "version": str(version), "state": "UNAVAILABLE", "reason": cause})
    return lines or [{"name": entry.name, "state": "UNAVAILABLE", "reason": str(entry.unavailable())}]


for _path in OPEN_INFERENCE_PATHS:
    router.add_api_route(f"{_path}/config", model_config, openapi_extra={"parameters": path_parameters(_path)})
