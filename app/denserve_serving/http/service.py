"""What one worker holds while it serves: how it is started, kept up to date and stopped."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from starlette.applications import Starlette

from denserve_serving.budget import Budget
from denserve_serving.cpus import usable_cpus
from denserve_serving.http.access import AccessControl
from denserve_serving.http.gateway import Gateway
from denserve_serving.http.outcome_receiver import OutcomeReceiver
from denserve_serving.monitoring.access_log import AccessLog
from denserve_serving.monitoring.counters import Counters, Samples
from denserve_serving.monitoring.drift import DriftMonitor
from denserve_serving.monitoring.prediction_log import PredictionLog
from denserve_serving.monitoring.tracing import start_tracing
from denserve_serving.monitoring.worker_metrics import WorkerMetrics, worker_name
from denserve_serving.runtime import cuda_probe
from denserve_serving.runtime.device import choose_device
from denserve_serving.scheduling.comparison import ComparisonObserver
from denserve_serving.scheduling.observers import Observer, Observers
from denserve_serving.scheduling.predictor import Predictor
from denserve_serving.scheduling.registry import Registry
from denserve_serving.settings import Settings
from denserve_serving.store.layout import Store

logger = logging.getLogger("denserve")

_FLUSH_SECONDS = 0.5


@dataclass(frozen=True)
class Service:
    settings: Settings
    access: AccessControl
    registry: Registry
    gateway: Gateway
    counters: Counters
    metrics: WorkerMetrics
    outcomes: OutcomeReceiver | None


def service_of(app: Starlette) -> Service:
    """Return the service of an app whose lifespan has started."""
    service: Service = app.state.service
    return service


def gpu_failure(registry: Registry) -> str | None:
    """Return the sticky CUDA error that this process must be restarted for, if there is one."""
    if registry.device.name != "cuda":
        return None
    return cuda_probe.sticky_error()


@asynccontextmanager
async def run_service(settings: Settings) -> AsyncIterator[Service]:
    """Load the store's models and start the service's threads, and stop them afterwards."""
    access = AccessControl(settings)
    with ExitStack() as cleanup:
        registry = await _start_registry(settings)
        cleanup.callback(registry.stop)

        budget = Budget(settings.max_inflight_bytes)
        counters = Counters()
        enabled: list[Observer] = [counters]
        drift = None
        if settings.drift:
            drift = DriftMonitor(settings.shared_folder, worker_name())
            enabled.append(drift)
        log = None
        if settings.prediction_log:
            log = PredictionLog(settings.prediction_log, settings.prediction_log_bytes, settings.workers or 1, budget)
            cleanup.callback(log.close)
            enabled.append(log)
        if settings.access_log:
            enabled.append(AccessLog())
        if (tracing := start_tracing()) is not None:
            cleanup.callback(tracing.close)
            enabled.append(tracing)
        enabled.append(ComparisonObserver(registry.comparison_with))  # Last: it encodes the rows for another version.
        observers = Observers(enabled)

        predictor = Predictor(registry, observers, budget, settings.max_queue_seconds)
        cleanup.callback(predictor.close)
        gateway = Gateway(settings, access, budget, predictor)
        cleanup.callback(gateway.close)

        def other_gauges() -> Samples:
            dropped_rows = log.dropped_rows if log else 0
            return {("inflight_bytes",): budget.held_bytes, ("prediction_log_dropped_rows",): dropped_rows}

        metrics = WorkerMetrics(settings.shared_folder, registry, observers, counters, drift, other_gauges)
        cleanup.callback(metrics.flush)  # It runs before the log closes, and hands it the last predictions.

        outcomes = None
        if settings.accept_outcomes and settings.prediction_log:
            outcomes = OutcomeReceiver(settings.prediction_log, settings, budget)
            cleanup.callback(outcomes.close)
            if access.keys.all and not access.outcome_keys.all:
                logger.warning("keys are on and there are no DENSERVE_OUTCOME_KEYS, so /outcomes refuses every caller")

        service = Service(settings, access, registry, gateway, counters, metrics, outcomes)
        cleanup.callback(asyncio.create_task(_keep_up_to_date(service)).cancel)
        yield service


async def _start_registry(settings: Settings) -> Registry:
    store = Store.for_reading(settings.models)
    if store.packaged:
        logger.warning("no store was named and there is no ./models, so the packaged examples are served")
    registry = await _load(store, settings)
    if gpu_failure(registry):  # A restart would only meet it again, so `auto` takes the CPU and `cuda` gives up.
        registry.stop()
        registry = await _load(store, settings)
    if not registry.catalog.entries:
        logger.warning("the store %s holds no model yet", store.root)
    return registry


async def _load(store: Store, settings: Settings) -> Registry:
    threads = max(1, usable_cpus() // (settings.workers or 1))
    device = choose_device(settings.device, threads)
    logger.info("the device is %s (%s)", device.name, device.reason)
    registry = Registry(store, device)
    await registry.start(settings.require)
    return registry


async def _keep_up_to_date(service: Service) -> None:
    """Flush the metrics and read the key file at intervals, and end the process if its GPU fails."""
    while True:
        if cause := gpu_failure(service.registry):
            logger.error("the GPU has failed, so this process ends, for a new one to take its place: %s", cause)
            signal.raise_signal(signal.SIGTERM)
            return
        try:
            service.metrics.flush()
            if service.settings.api_keys_file or service.settings.outcome_keys_file:
                await asyncio.to_thread(service.access.refresh_keys)
        except Exception:
            logger.exception("the metrics or the keys could not be brought up to date")
        await asyncio.sleep(_FLUSH_SECONDS)
