"""`denserve.Client`, against a real service."""

import json
import threading
import time
import warnings
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from support import free_port, serving

import denserve

ROW = pd.DataFrame({"x": [1.0]})


@pytest.fixture(scope="module")
def service(model, models):
    with serving(models, "--max-rows", 250, env={"DENSERVE_API_KEYS": "secret"}) as server:
        yield server


@pytest.fixture
def client(service):
    with denserve.Client(str(service.base_url), key="secret") as client:
        yield client


@contextmanager
def scripted(*replies):
    """A server that gives these (status, headers, body) in turn. It yields its address, and the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((time.monotonic(), json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            status, headers, body = replies[len(requests) - 1]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def test_a_frame_larger_than_a_request_gets_the_local_answers_on_one_connection(client, service, model, frame):
    answers = client.predict(frame, model="churn")
    pd.testing.assert_frame_equal(answers, model.predict(frame), atol=1e-6)
    ours = [each for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == service.port]
    assert len(ours) == 1


def test_other_kinds_of_table(client, model, frame, tmp_path):
    expected = model.predict(frame)["probability"].to_list()
    assert client.predict(pl.from_pandas(frame))["probability"].to_list() == pytest.approx(expected, abs=1e-6)
    frame.to_parquet(tmp_path / "rows.parquet")
    assert client.predict(tmp_path / "rows.parquet")["probability"].to_pylist() == pytest.approx(expected, abs=1e-6)


def test_numbered_columns_go_by_position(server):
    with denserve.Client(str(server.base_url)) as client:
        assert client.predict(pd.DataFrame([[2, 3], [4, 5]]), "sum")["prediction"].to_list() == [105, 109]
        assert list(client.predict(pd.DataFrame([[2, 3]]), "three"))[1:] == [f"probability_{n}" for n in range(3)]


def test_an_error_carries_the_services_code_and_the_tables_row(client, service, frame):
    with pytest.raises(denserve.ServiceError, match='row 500: feature "spend"') as caught:
        client.predict(frame.assign(spend=np.where(np.arange(len(frame)) == 499, np.inf, 50)))
    assert (caught.value.code, caught.value.status) == ("invalid_value", 422)
    with denserve.Client(str(service.base_url)) as keyless, pytest.raises(denserve.ServiceError) as caught:
        keyless.predict(ROW)
    assert caught.value.code == "no_valid_key"


def test_the_services_warnings_are_python_warnings(client, frame):
    with pytest.warns(denserve.DataWarning, match="never saw"):
        client.predict(frame.head(1).assign(plan="weekly"))


def test_each_pieces_new_warnings_are_kept_and_its_repeats_are_not(client, frame):
    plans = [f"plan {number}" for number in range(len(frame))]
    with pytest.warns(denserve.DataWarning) as caught:
        client.predict(frame.assign(plan=plans, spend=np.where(np.arange(len(frame)) == 499, 1e6, 50)))
    assert [str(each.message)[:26] for each in caught] == ['row 1: feature "plan" has ', 'row 500: feature "spend" i']


def test_a_file_is_read_as_a_whole_as_the_command_reads_it(client, model, tmp_path):
    header = "spend;calls;plan;tier;member;joined;wait\n"
    rows = "1,050;2;monthly;10;yes;03/04/2024;60\n55,5;NA;yearly;20;no;25/03/2024;60\n"
    (tmp_path / "rows.csv").write_text(header + rows)
    with warnings.catch_warnings(action="ignore", category=denserve.DataWarning):
        expected = model.predict(tmp_path / "rows.csv")["probability"].to_pylist()
        assert client.predict(tmp_path / "rows.csv")["probability"].to_pylist() == pytest.approx(expected, abs=1e-6)


def test_an_ambiguous_number_in_a_file_is_refused(server, tmp_path):
    (tmp_path / "rows.csv").write_text("x1;x2\n8.500;1\n")
    with denserve.Client(str(server.base_url)) as client, pytest.raises(denserve.InputError, match=r"8\.500"):
        client.predict(tmp_path / "rows.csv", "sum")


def test_retry_after_is_honoured_up_to_a_limit():
    busy = (503, {"Retry-After": "1"}, '{"error": "try again", "code": "overloaded"}')
    answer = (200, {}, '{"model": "m", "version": 1, "predictions": [2.5]}')
    with scripted(busy, answer, busy) as (url, requests):
        with denserve.Client(url) as client:
            assert client.predict(ROW)["prediction"].to_list() == [2.5]
        assert requests[1][0] - requests[0][0] >= 1
        with denserve.Client(url, retry_seconds=0.5) as client, pytest.raises(denserve.ServiceError) as caught:
            client.predict(ROW)
    assert caught.value.code == "overloaded"


def test_every_piece_goes_to_the_version_that_answered_the_first():
    answer = (200, {}, '{"model": "m", "version": 7, "predictions": [2.5]}')
    with scripted((413, {}, "too large"), answer, answer) as (url, requests), denserve.Client(url) as client:
        assert len(client.predict(pd.concat([ROW, ROW]))) == 2
    assert [(body["model"], body["version"]) for _, body in requests] == [(None, None), (None, None), ("m", 7)]


def test_a_service_that_is_down_is_named():
    with denserve.Client(f"http://127.0.0.1:{free_port()}") as client, pytest.raises(denserve.ServiceError) as caught:
        client.predict(ROW)
    assert caught.value.code == "unreachable"
