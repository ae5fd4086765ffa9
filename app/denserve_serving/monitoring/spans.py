"""Turns sampled requests into OpenTelemetry's spans, and sends them by OTLP. It needs the tracing extra."""

import logging
import os
import time
from importlib import import_module
from importlib.metadata import version

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from denserve_serving.errors import InputError, show
from denserve_serving.monitoring.tracing import Traced

logger = logging.getLogger("denserve")

_TRANSPORTS = {"http/protobuf": "http", "grpc": "grpc"}


class SpanSender:
    def __init__(self) -> None:
        self._exporter = _exporter()
        self._resource = Resource.create({SERVICE_NAME: "denserve"}).merge(OTELResourceDetector().detect())
        self._scope = InstrumentationScope("denserve", version("denserve"))
        self._propagator = TraceContextTextMapPropagator()
        self._ids = RandomIdGenerator()

    def send(self, requests: list[Traced]) -> bool:
        """Return whether the collector took them. The exporter logs why it did not."""
        clock = time.time() - time.perf_counter()
        try:
            return self._exporter.export([self._span(each, clock) for each in requests]) == SpanExportResult.SUCCESS
        except Exception as error:
            logger.error("spans could not be sent: %s", type(error).__name__)
            return False

    def _span(self, request: Traced, clock: float) -> ReadableSpan:
        headers = {"traceparent": request.parent.decode("latin-1"), "tracestate": request.state.decode("latin-1")}
        parent = get_current_span(self._propagator.extract(headers)).get_span_context()
        trace_id = parent.trace_id or self._ids.generate_trace_id()
        flags = TraceFlags(TraceFlags.SAMPLED)
        attributes: dict[str, str | int | None] = {
            "http.request.method": "POST",
            "http.response.status_code": request.status,
            "denserve.protocol": request.protocol,
            "denserve.model": request.model,
            "denserve.version": request.version,
            "denserve.rows": request.rows,
            "error.type": request.error_code,
        }
        start = clock + request.started
        return ReadableSpan(
            name=f"predict {request.model}" if request.model else "predict",
            context=SpanContext(trace_id, self._ids.generate_span_id(), False, flags, parent.trace_state),
            parent=parent if parent.is_valid else None,
            resource=self._resource,
            attributes={name: value for name, value in attributes.items() if value is not None},
            kind=SpanKind.SERVER,
            status=Status(StatusCode.ERROR if request.status >= 500 else StatusCode.UNSET),
            start_time=int(start * 1e9),
            end_time=int((start + request.seconds) * 1e9),
            instrumentation_scope=self._scope,
        )


def _exporter() -> SpanExporter:
    variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = next(filter(None, map(os.environ.get, variables)), "http/protobuf")
    if protocol not in _TRANSPORTS:
        raise InputError(f"the protocol {show(protocol)} is not supported: use http/protobuf or grpc")
    module = import_module(f"opentelemetry.exporter.otlp.proto.{_TRANSPORTS[protocol]}.trace_exporter")
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter
