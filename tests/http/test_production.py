"""Limits, workers, keys and metrics, on real servers."""

import json
import shutil
import signal
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import serving, spawn, wait_for, write_bare, write_dense

HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.get("/metrics", headers={"Connection": "close"}).text)
    samples = [s for family in families for s in family.samples if s.name == f"denserve_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.fixture(scope="module")
def heavy_store(tmp_path_factory):
    store, random = tmp_path_factory.mktemp("heavy"), np.random.default_rng(0)
    sizes = [(1, 2048), (2048, 2048), (2048, 1)]
    write_bare(
        store, "heavy", write_dense([(random.normal(0, 0.02, size), np.zeros(size[1]), "Relu") for size in sizes])
    )
    write_bare(store, "light", write_dense([([[1]], [0], None)]))
    write_bare(store, "wordy", write_dense([(np.full((1, 40), 1 / 3), np.zeros(40), None)]))
    return store


@pytest.fixture(scope="module", params=["--fast-lane", "--no-fast-lane"])
def strict(heavy_store, request):
    limits = (
        "--request-seconds",
        2,
        "--reply-seconds",
        1,
        "--max-inflight-bytes",
        1_000_000,
        "--max-queue-seconds",
        0.05,
    )
    with serving(heavy_store, request.param, *limits) as server:
        yield server


def test_overload_is_shed_and_other_models_still_answer(strict):
    with ThreadPoolExecutor(40) as pool:
        replies = [
            pool.submit(strict.post, "/predict", json={"model": "heavy", "instances": [[1]] * 300}) for _ in range(80)
        ]
        assert strict.predict([[2]], model="light")["predictions"] == [2]
    statuses = {(r.result().status_code, r.result().headers.get("retry-after")) for r in replies}
    assert statuses == {(200, None), (503, "1")}
    assert metric(strict, "errors_total", code="overloaded") > 0


def test_work_is_skipped_when_its_caller_has_gone(strict):
    body, before = json.dumps({"model": "heavy", "instances": [[1]] * 100_000}).encode(), metric(strict, "rows_total")
    with strict.connect() as connection:
        connection.sendall(HEAD % len(body) + body)
        wait_for(lambda: metric(strict, "inflight_bytes") >= len(body))
    wait_for(lambda: metric(strict, "requests_total", model="heavy", status="499"))
    assert metric(strict, "rows_total") == before
    assert metric(strict, "inflight_bytes") == 0


def test_a_stalled_upload_holds_only_its_bytes_and_only_for_a_while(strict):
    large = {"model": "light", "instances": [[0.123456]] * 40_000}
    with strict.connect() as stalled, strict.connect() as silent:
        stalled.sendall(HEAD % 950_000 + b" " * 900_000)
        silent.sendall(b"POST /predict HTT")
        wait_for(lambda: metric(strict, "inflight_bytes") == 900_000)
        assert strict.post("/predict", json=large).json()["code"] == "overloaded"
        assert strict.predict([[2]], model="light")["predictions"] == [2]
        assert all(connection.recv(999).startswith(b"HTTP/1.1 408") for connection in (stalled, silent))
    wait_for(lambda: metric(strict, "inflight_bytes") == 0)
    assert strict.post("/predict", json=large).status_code == 200


def test_a_caller_that_never_reads_is_cut_off(strict):
    body, server = (
        json.dumps({"model": "wordy", "instances": [[1]] * 50_000}).encode(),
        psutil.Process(strict.process.pid),
    )
    with strict.connect() as connection:
        connection.sendall(HEAD % len(body) + body)
        connection.recv(1, socket.MSG_PEEK)
        wait_for(lambda: connection.getsockname() not in [tuple(c.raddr) for c in server.net_connections()])


@pytest.mark.parametrize("ending", [b"\r\n\r\n", b""])
def test_headers_have_a_limit(strict, ending):
    with strict.connect() as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nX-Long: " + b"a" * 70_000 + ending)
        assert connection.recv(999).startswith(b"HTTP/1.1 431")
    assert "Traceback" not in strict.log


def test_a_body_of_very_many_empty_lists_is_refused(server):
    reply = server.post("/predict", content=b'{"instances": [{"junk": [' + b"[]," * 3_000_000 + b"[]]}]}")
    assert reply.status_code == 413
    assert reply.json()["code"] == "too_many_values"


def test_metrics_count_predictions_apart_and_take_no_label_from_a_caller(shared_store):
    with serving(shared_store, "--access-log") as server:
        server.predict([[200, 13], [200, 17], [200, 17]])
        server.predict([[200.625, 17]], threshold=0)
        server.post("/v1/models/coffee:predict", json={"instances": [["secret", 1]]})
        for path in ("/v2/models/made-up/infer", "/made-up", "/health/live"):
            assert server.post(path, headers={"X-Request-ID": 'a "b"'}).headers["x-request-id"] == 'a "b"'
        assert [metric(server, "decisions_total", **{"class": label}) for label in "01"] == [2, 2]
        assert metric(server, "requests_total") == 4
        assert metric(server, "requests_total", status="200") == 2
        assert metric(server, "requests_total", protocol="tf_serving", model="coffee", status="400") == 1
        assert metric(server, "batch_rows_sum") == 4
        assert metric(server, "request_seconds_count") == 2
        assert metric(server, "live_version", model="sum") == 10
        assert metric(server, "load_failures", model="broken") == 1
        server.post("/predict", json={"instances": [[200, 13]]}, headers={"X-Made-Up": "1"})
        assert metric(server, "decisions_total") == 4
        assert "made-up" not in server.get("/metrics").text
        lines = [json.loads(line) for line in server.log.splitlines()]
        assert {"path": "/predict", "status": 200, "rows": 3}.items() <= next(
            line for line in lines if "rows" in line
        ).items()
        assert any(line.get("request_id") == 'a "b"' for line in lines)
        assert "secret" not in server.log
        assert "200.625" not in server.log


def test_keys_cover_every_route_that_shows_a_model_and_can_be_rotated(shared_store, tmp_path):
    (tmp_path / "keys").write_text("# Ours\nold-key\n")
    with serving(shared_store, "--api-keys-file", tmp_path / "keys", env={"DENSERVE_API_KEYS": "one,two"}) as server:
        document = server.get("/openapi.json")
        assert "coffee" not in document.text
        for path, methods in document.json()["paths"].items():
            for method in methods:
                url = path.format(name="coffee", version=1, label="live")
                status = server.request(method, url, headers={"Authorization": "Bearer on"}).status_code
                assert status == (200 if "health" in path or path == "/ping" else 401), path

        def allowed(**headers):
            return server.post("/predict", json={"instances": [[1, 2]]}, headers=headers).status_code == 200

        assert allowed(authorization="bearer two")
        assert allowed(**{"x-api-key": "old-key"})
        assert not allowed(**{"x-api-key": ""})
        (tmp_path / "keys").write_text("new-key\n")
        wait_for(lambda: allowed(authorization="Bearer new-key") and not allowed(authorization="Bearer old-key"))
        (tmp_path / "keys").unlink()
        wait_for(lambda: "keys stay as they were" in server.log)
        assert allowed(authorization="Bearer new-key")
        assert not allowed()
        assert "-key" not in server.log
    assert "set but empty" in spawn("serve", "--models", shared_store, status=2, env={"DENSERVE_API_KEYS": ""}).err


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(shared_store, tmp_path):
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout k -out c -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    with serving(shared_store, "--ssl-certfile", tmp_path / "c", "--ssl-keyfile", tmp_path / "k") as server:
        trust = ssl.create_default_context(cafile=tmp_path / "c")
        reply = httpx.post(
            f"https://127.0.0.1:{server.port}/predict", json={"instances": [[200, 13]]}, verify=trust, trust_env=False
        )
        assert reply.json()["predictions"] == [1]


def test_workers_share_their_metrics_and_a_killed_one_is_replaced(shared_store, tmp_path):
    with serving(shared_store, "--workers", 2, env={"TMPDIR": str(tmp_path)}) as server:
        wait_for(lambda: server.get("/health/ready").status_code == 200)
        (folder,) = tmp_path.glob("denserve-*")
        assert folder.stat().st_mode & 0o777 == 0o700
        for _ in range(60):
            server.post("/predict", json={"instances": [[200, 13]]}, headers={"Connection": "close"})
        wait_for(lambda: all(metric(server, "requests_total") == 60 for _ in range(10)))
        victim = psutil.Process(int(next(folder.glob("*.json")).name.partition("-")[0]))
        victim.kill()
        wait_for(lambda: len(list(folder.glob("*.json"))) == 3)
        wait_for(lambda: metric(server, "workers") == 2)
        assert metric(server, "requests_total") == 60
    assert server.process.returncode == 0
    assert not folder.exists()


def test_workers_exit_when_their_parent_is_killed(shared_store, tmp_path):
    with serving(shared_store, "--workers", 2, env={"TMPDIR": str(tmp_path)}) as server:
        wait_for(lambda: metric(server, "workers") == 2)
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
        wait_for(lambda: not any(map(is_alive, children)))
        with pytest.raises(ConnectionRefusedError):
            server.connect()
    assert not list(tmp_path.glob("denserve-*"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_rows_whose_answers_would_be_too_large_are_refused_with_the_most_that_fit(tmp_path):
    write_bare(tmp_path, "classes", write_dense([(np.ones((1, 1000)), np.zeros(1000), "Softmax")]))
    with serving(tmp_path) as server:
        reply = server.post("/predict", json={"instances": [[1]] * 100_000})
    assert reply.status_code == 413
    assert reply.json()["code"] == "reply_too_large"
    assert "at most 11,1" in reply.json()["error"]


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_turns_readiness_off_drains_and_exits_0(heavy_store, workers):
    with serving(heavy_store, "--drain-seconds", 2, "--workers", workers) as server, server.connect() as slow:
        wait_for(lambda: server.get("/health/ready").status_code == 200)
        body = b'{"model": "light", "instances": [[5]]}'
        slow.sendall(HEAD % len(body) + body[:9])
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: server.get("/health/ready").status_code == 503)
        assert server.predict([[2]], model="light")["predictions"] == [2]
        wait_for(lambda: "Waiting for connections" in server.log)
        time.sleep(0.2)  # The other worker may be the one that holds the connection.
        slow.sendall(body[9:])
        assert b'"predictions":[5.0]' in b"".join(iter(lambda: slow.recv(999), b""))
        assert server.process.wait(20) == 0


@pytest.mark.parametrize("lane", ["--fast-lane", "--no-fast-lane"])
def test_an_idle_connection_gets_one_more_answer_during_the_drain(heavy_store, lane):
    body = b'{"model": "light", "instances": [[5]]}'
    with serving(heavy_store, "--drain-seconds", 2, lane) as server, server.connect() as kept:
        wait_for(lambda: server.get("/health/ready").status_code == 200)
        kept.sendall(HEAD % len(body) + body)
        first = HTTPResponse(kept)
        first.begin()
        assert b'"predictions":[5.0]' in first.read()
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: server.get("/health/ready").status_code == 503)
        kept.sendall(HEAD % len(body) + body)
        last = HTTPResponse(kept)
        last.begin()
        assert b'"predictions":[5.0]' in last.read()
        assert last.getheader("connection") == "close"


@pytest.mark.parametrize("hosts", [b"", b"Host: localhost\r\nHOST: localhost\r\n"], ids=["none", "two"])
def test_a_request_needs_exactly_one_host(strict, hosts):
    body = b'{"model": "light", "instances": [[5]]}'
    with strict.connect() as connection:
        connection.sendall(HEAD.replace(b"Host: localhost\r\n", hosts) % len(body) + body)
        reply = HTTPResponse(connection)
        reply.begin()
        assert reply.status == 400
        assert "Host header" in json.loads(reply.read())["error"]
