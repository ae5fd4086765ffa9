"""Makes each prediction a span in its caller's trace. The loop only samples; a thread makes and sends the spans.

OpenTelemetry's tracer costs more for a span that it drops than a prediction does, so only its exporter is used.
"""

import logging
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from denserve_serving.errors import InputError, show
from denserve_serving.extras import install_hint
from denserve_serving.scheduling.observers import Observer
from denserve_serving.scheduling.records import FailedRequest, Origin, PredictionGroup

logger = logging.getLogger("denserve")

_PARENT_BYTES = len("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
_FLAGS_END = _PARENT_BYTES - 1
_LOW_TRACE_ID = slice(19, 35)
_SAMPLED_DIGITS = frozenset(b"13579bdf")
_BATCH_SPANS = 512
_CLOSE_SECONDS = 2


class Traced(NamedTuple):
    """A request that was sampled."""

    parent: bytes
    state: bytes
    protocol: str
    started: float  # By `perf_counter`.
    seconds: float
    status: int
    model: str | None
    version: int | None = None
    rows: int | None = None
    error_code: str | None = None


class Sampler:
    """The samplers of OTEL_TRACES_SAMPLER."""

    def __init__(self) -> None:
        name = os.environ.get("OTEL_TRACES_SAMPLER", "").lower() or "parentbased_always_on"
        argument = os.environ.get("OTEL_TRACES_SAMPLER_ARG") or "1"
        self._follows_parent = name.startswith("parentbased_")
        shares = {"always_on": "1", "always_off": "0", "traceidratio": argument}
        try:
            self._share = float(shares[name.removeprefix("parentbased_")])
        except KeyError, ValueError:
            raise InputError(f"the sampler {show(name)}, with the argument {show(argument)}, is not known") from None

    def samples(self, parent: bytes) -> bool:
        if len(parent) < _PARENT_BYTES:
            return random.random() < self._share
        if self._follows_parent:
            return parent[_FLAGS_END] in _SAMPLED_DIGITS
        try:
            return int(parent[_LOW_TRACE_ID], 16) < self._share * 2**64
        except ValueError:
            return random.random() < self._share


class Tracing(Observer):
    def __init__(self, sampler: Sampler, export: Callable[[list[Traced]], Any]) -> None:
        self._samples = sampler.samples
        self._export = export
        self._delay_seconds = _whole_number("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000
        self._max_waiting = _whole_number("OTEL_BSP_MAX_QUEUE_SIZE", 2048)
        self._waiting: deque[Traced] = deque()
        self._wake = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._work, name="denserve-tracing", daemon=True)
        self._thread.start()

    def on_predictions(self, group: PredictionGroup) -> None:
        if len(self._waiting) >= self._max_waiting:  # The collector is slow or dead.
            return
        model = group.model
        samples = self._samples
        for each in group.predictions:
            if samples(each.origin.headers.get(b"traceparent", b"")):
                self._add(each.origin, each.seconds, 200, model.name, model.version, each.stop - each.start)

    def on_failure(self, failure: FailedRequest) -> None:
        origin = failure.origin
        if len(self._waiting) < self._max_waiting and self._samples(origin.headers.get(b"traceparent", b"")):
            self._add(origin, failure.seconds, failure.status, failure.model_name, None, None, failure.code)

    def close(self) -> None:
        """Send what is waiting, if the collector takes it soon."""
        self._is_closing = True
        self._wake.set()
        self._thread.join(_CLOSE_SECONDS)

    def _add(self, origin: Origin, *outcome: Any) -> None:
        parent, state = (origin.headers.get(name, b"") for name in (b"traceparent", b"tracestate"))
        self._waiting.append(Traced(parent, state, origin.protocol, origin.received_at, *outcome))
        if len(self._waiting) == _BATCH_SPANS:
            self._wake.set()

    def _work(self) -> None:
        while self._waiting or not self._is_closing:
            if len(self._waiting) < _BATCH_SPANS and not self._is_closing:
                self._wake.wait(self._delay_seconds)
                self._wake.clear()
            batch = [self._waiting.popleft() for _ in range(min(_BATCH_SPANS, len(self._waiting)))]
            if batch and not self._export(batch) and not self._is_closing:
                time.sleep(_CLOSE_SECONDS)


def start_tracing() -> Tracing | None:
    """Return None unless an endpoint is set. A cluster may set one for all pods, so a fault is only logged."""
    variables = os.environ
    has_endpoint = variables.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or variables.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    is_disabled = variables.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not has_endpoint or is_disabled or "otlp" not in (variables.get("OTEL_TRACES_EXPORTER") or "otlp"):
        return None
    try:
        from denserve_serving.monitoring.spans import SpanSender

        return Tracing(Sampler(), SpanSender().send)
    except ImportError:
        logger.error("tracing is off, since OpenTelemetry is not installed: %s", install_hint("tracing"))
    except (InputError, ValueError) as error:
        logger.error("tracing is off: %s", error)
    return None


def _whole_number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() and int(text) else default
