"""The routes that take outcomes in, and that show what came of them."""

from fastapi import APIRouter, Request
from starlette.requests import ClientDisconnect

from denserve_serving.errors import InputError
from denserve_serving.http.access import OUTCOMES_PATH
from denserve_serving.http.openapi import json_body, refusals
from denserve_serving.http.routes import RunningService
from denserve_serving.http.schemas import OutcomesReply, OutcomesRequest
from denserve_serving.inference.allowance import abandoned_error
from denserve_serving.monitoring.accuracy import read_accuracy
from denserve_serving.store.accuracy import Accuracy

router = APIRouter()
accepting_router = APIRouter()  # Only with --accept-outcomes.


@router.get("/models/{name}/accuracy", responses=refusals(404, 422, 503))
def accuracy(name: str, service: RunningService) -> Accuracy:
    """How the model's answers have turned out, as of the last `denserve outcomes`."""
    entry = service.registry.catalog.entry(name)
    if service.settings.prediction_log is None:
        raise InputError("outcomes need the prediction log: serve with --prediction-log", "no_accuracy")
    return read_accuracy(service.settings.prediction_log, entry.name)


@accepting_router.post(
    OUTCOMES_PATH,
    responses=refusals(400, 404, 413, 422, 503),
    openapi_extra={"requestBody": json_body(OutcomesRequest.model_json_schema())},
)
async def outcomes(request: Request, service: RunningService) -> OutcomesReply:
    """Takes what really happened. It answers once the outcomes are on disk."""
    assert service.outcomes is not None
    encoding = request.headers.get("content-encoding", "").encode("latin-1")
    try:
        name, count = await service.outcomes.receive(request.stream(), encoding, service.registry.catalog)
    except ClientDisconnect:
        raise abandoned_error() from None
    return OutcomesReply(model=name, accepted=count)
