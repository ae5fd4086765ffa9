"""Spans, as a real OTLP receiver on loopback gets them."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from support import free_port, serving, wait_for

from benchmarks.harness import HOST

TRACE = "0af7651916cd43dd8448eb211c80319c"
PARENT = "b7ad6b7169203331"
ROWS = {"model": "sum", "instances": [[31337.25, 2], [3, 4]]}


class Receiver(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.exports = []

    def Export(self, request, context):
        self.exports.append(request)
        return otlp.ExportTraceServiceResponse()

    @property
    def spans(self):
        return [span for export in self.exports for span in export.resource_spans[0].scope_spans[0].spans]


@contextmanager
def over_http(receiver):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path == "/v1/traces":
                receiver.Export(otlp.ExportTraceServiceRequest.FromString(body), None)
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def over_grpc(receiver):
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool)
        otlp_grpc.add_TraceServiceServicer_to_server(receiver, server)
        port = server.add_insecure_port(f"{HOST}:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None).wait()


def variables(port, **more):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{port}", "NO_PROXY": HOST, "no_proxy": HOST} | more


def child_of(flags="01", trace=TRACE):
    return {"traceparent": f"00-{trace}-{PARENT}-{flags}"}


def attributes(item):
    return {each.key: each.value.string_value or each.value.int_value for each in item.attributes}


@pytest.mark.parametrize(
    ("protocol", "listen", "options"),
    [("http/protobuf", over_http, []), ("http/protobuf", over_http, ["--no-fast-lane"]), ("grpc", over_grpc, [])],
)
def test_a_prediction_is_a_span_in_its_callers_trace_with_no_value(shared_store, protocol, listen, options):
    receiver = Receiver()
    with listen(receiver) as port:
        environment = variables(port, OTEL_EXPORTER_OTLP_PROTOCOL=protocol, OTEL_SERVICE_NAME="scoring")
        with serving(shared_store, *options, env=environment) as server:
            server.post("/predict", json=ROWS, headers=child_of() | {"tracestate": "vendor=7"})
            wait_for(lambda: receiver.spans)
            refused = server.post("/v1/models/sum:predict", json={"instances": [["private", 1]]}, headers=child_of())
    answered, failed = receiver.spans
    assert answered.trace_id.hex() == failed.trace_id.hex() == TRACE
    assert answered.parent_span_id.hex() == PARENT
    assert answered.trace_state == "vendor=7"
    assert answered.name == "predict sum"
    assert 0 < answered.end_time_unix_nano - answered.start_time_unix_nano < 10e9
    assert attributes(answered) == {
        "http.request.method": "POST",
        "http.response.status_code": 200,
        "denserve.protocol": "predict",
        "denserve.model": "sum",
        "denserve.version": 10,
        "denserve.rows": 2,
    }
    assert attributes(failed)["http.response.status_code"] == 400
    assert attributes(failed)["error.type"] == refused.json()["code"]
    assert attributes(receiver.exports[0].resource_spans[0].resource)["service.name"] == "scoring"
    assert "private" in refused.text
    assert "private" not in str(receiver.exports)
    assert "31337" not in str(receiver.exports)


LOW = TRACE[:16] + "1" * 16
HIGH = TRACE[:16] + "e" * 16


@pytest.mark.parametrize(
    ("settings", "traces"),
    [
        ({}, [HIGH, None, None]),
        ({"OTEL_TRACES_SAMPLER": "parentbased_always_off"}, [HIGH]),
        ({"OTEL_TRACES_SAMPLER": "always_on"}, [LOW, HIGH, None, None]),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}, []),
        ({"OTEL_SDK_DISABLED": "true"}, []),
        ({"OTEL_TRACES_EXPORTER": "none"}, []),
    ],
)
def test_the_standard_variables_choose_the_requests(shared_store, settings, traces):
    receiver = Receiver()
    with over_http(receiver) as port, serving(shared_store, env=variables(port, **settings)) as server:
        for headers in (child_of("00", LOW), child_of("01", HIGH), {}, {"traceparent": "nonsense"}):
            assert server.post("/predict", json=ROWS, headers=headers).status_code == 200
    assert [span.trace_id.hex() if span.parent_span_id else None for span in receiver.spans] == traces


def test_a_ratio_goes_by_the_traces_id(shared_store):
    receiver = Receiver()
    settings = {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    with over_http(receiver) as port, serving(shared_store, env=variables(port, **settings)) as server:
        for trace in (LOW, HIGH):
            server.post("/predict", json=ROWS, headers=child_of("01", trace))
    assert [span.trace_id.hex() for span in receiver.spans] == [LOW]


@pytest.mark.parametrize("fault", ["refuses", "never answers"])
def test_a_dead_collector_fails_no_request_and_does_not_hold_up_the_exit(shared_store, fault):
    with socket.create_server((HOST, 0)) as silent:
        port = free_port() if fault == "refuses" else silent.getsockname()[1]
        environment = variables(port, OTEL_BSP_SCHEDULE_DELAY="1", OTEL_BSP_MAX_QUEUE_SIZE="20")
        with serving(shared_store, env=environment | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}) as server:
            assert {server.post("/predict", json=ROWS, headers=child_of()).status_code for _ in range(200)} == {200}
    assert server.process.returncode == 0


def test_a_failed_export_is_logged_in_the_services_format(shared_store):
    environment = variables(free_port(), OTEL_BSP_SCHEDULE_DELAY="1", OTEL_EXPORTER_OTLP_TIMEOUT="2")
    with serving(shared_store, "--require", "sum", env=environment) as server:
        server.post("/predict", json=ROWS)
        wait_for(lambda: "export" in server.log)
        assert "export" in [json.loads(line) for line in server.log.splitlines()][-1]["message"]


@pytest.mark.parametrize("setting", [{"OTEL_TRACES_SAMPLER": "xray"}, {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}])
def test_a_setting_that_is_not_supported_is_logged_and_the_service_serves(shared_store, setting):
    with serving(shared_store, env=variables(free_port(), **setting)) as server:
        assert server.post("/predict", json=ROWS).status_code == 200
        assert "tracing is off" in server.log
        assert next(iter(setting.values())) in server.log
