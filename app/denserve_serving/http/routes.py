"""denserve's own routes, other than those for predictions."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from denserve_serving.errors import InputError, NotFoundError, UnavailableError, show
from denserve_serving.http.model_info import describe_model
from denserve_serving.http.openapi import refusals
from denserve_serving.http.schemas import Health, ModelInfo, ModelList
from denserve_serving.http.service import Service, gpu_failure, service_of
from denserve_serving.monitoring.accuracy import accuracy_gauges
from denserve_serving.monitoring.drift import DriftReport
from denserve_serving.store.layout import REPORT, parse_version

router = APIRouter()

_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


async def _service(request: Request) -> Service:
    return service_of(request.app)


RunningService = Annotated[Service, Depends(_service)]


@router.get("/health/live", responses=refusals(503))
async def live(service: RunningService) -> Health:
    """The process answers, and has not lost its GPU."""
    if cause := gpu_failure(service.registry):
        raise UnavailableError(f"the GPU has failed, so this process is restarting: {cause}", "gpu_failed")
    return Health(status="live")


@router.get("/health/ready", responses=refusals(503))
@router.get("/ping", responses=refusals(503))
@router.post("/ping", include_in_schema=False)
async def ready(request: Request, service: RunningService) -> Health:
    """Every model that had a live version at start serves."""
    await live(service)
    if (server := request.scope.get("state", {}).get("server")) and server.lame_duck:
        raise UnavailableError("the service is shutting down", "not_ready")
    if service.registry.not_serving():
        raise UnavailableError("a model is not serving: /models has the cause", "not_ready")
    settings = service.settings
    if settings.shared_folder and service.metrics.read()["ready_workers",] < (settings.workers or 1):
        raise UnavailableError("a worker is not ready", "not_ready")
    return Health(status="ready")


@router.get("/models", responses=refusals(422))
async def list_models(service: RunningService, brief: bool = False) -> ModelList:
    """Every model in the store. With `brief`, only its versions, traffic and failures."""
    catalog = service.registry.catalog
    samples = service.metrics.read()
    return ModelList(
        default=catalog.default,
        device=service.registry.device.name,
        device_reason=service.registry.device.reason,
        error=catalog.failure,
        models=[describe_model(entry, samples, brief) for entry in catalog.with_unserved().values()],
    )


@router.get("/models/{name}", responses=refusals(404))
async def get_model(name: str, service: RunningService) -> ModelInfo:
    """One model: its features, classes, versions and scores, the device in use, and any load failure."""
    catalog = service.registry.catalog
    return describe_model(catalog.with_unserved().get(name) or catalog.entry(name), service.metrics.read())


@router.get("/models/{name}/drift", responses=refusals(404, 422, 503))
async def drift(name: str, service: RunningService) -> DriftReport:
    """How the live version's last 2,000 rows compare with those that it was trained on."""
    entry = service.registry.catalog.entry(name)
    if entry.live is None:
        raise entry.unavailable()
    report = service.metrics.drift_report(entry.live.model)
    if report is None:
        raise InputError("drift is turned off, or this version was not trained here", "no_drift")
    return report


@router.get("/models/{name}/versions/{version}/report", response_class=HTMLResponse, responses=refusals(404))
def training_report(name: str, version: str, service: RunningService) -> Response:
    """A version's training report."""
    if (number := parse_version(version)) is not None and number in service.registry.catalog.entry(name).reports:
        with suppress(OSError):
            page = service.registry.store.read(name, number, REPORT)
            return HTMLResponse(page, headers={"Content-Security-Policy": _REPORT_POLICY})
    raise NotFoundError(f"model {show(name)} has no report for version {show(version)}", "no_report")


@router.get("/metrics", response_class=PlainTextResponse, responses=refusals())
async def metrics(service: RunningService) -> Response:
    """Prometheus metrics, over all workers."""
    from denserve_serving.monitoring.metrics import CONTENT_TYPE, exposition  # Late, to keep start-up short.

    samples = service.metrics.read_for_scrape()
    if (log := service.settings.prediction_log) is not None:
        samples |= await asyncio.to_thread(accuracy_gauges, log, service.registry.catalog.entries)
    return Response(exposition(samples), media_type=CONTENT_TYPE)
