"""The benchmark's own checks must be able to fail. Nothing here depends on speed."""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from support import require_program

from benchmarks.serving import process
from benchmarks.serving.answers import TOLERANCE, check_reply, check_server, make_traffic
from benchmarks.serving.errors import BenchmarkError
from benchmarks.serving.load import apply_load
from benchmarks.serving.networks import COFFEE, DIGITS, WIDE, Network
from benchmarks.serving.protocols import PREDICT, Reply, Request
from benchmarks.serving.report import Report, as_json, as_markdown
from benchmarks.serving.sections import Section
from benchmarks.serving.servers import SERVERS, Server
from benchmarks.serving.stores import add_bare
from benchmarks.serving.targets import SERVER_TARGETS, Target, compare
from benchmarks.serving.timing import Figures
from benchmarks.serving.workloads import WORKLOADS

EXPECTED = np.array([0.2, 0.9])
ANYTHING = Request("/predict", b"{}")


def reply(probabilities: object, predictions: object = (0, 1), status: int = 200) -> Reply:
    return Reply(status, json.dumps({"predictions": predictions, "probabilities": probabilities}).encode())


def runs(*rates: float, p50_us: float = 100) -> list[Figures]:
    return [Figures(rate, 1e6 / rate, p50_us, wrk_busy=0.5) for rate in rates]


def a_core() -> int:
    require_program("taskset")
    return min(os.sched_getaffinity(0))


@contextmanager
def stub(status: int | None) -> Iterator[int]:
    """The port of a server that gives every request this status, or hangs up on it."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            if status is None:
                self.close_connection = True
            else:
                self.wfile.write(b"HTTP/1.1 %d Stub\r\nContent-Length: 2\r\n\r\n{}" % status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_an_answer_within_the_tolerance_passes() -> None:
    check_reply(PREDICT, reply([0.2, 0.900001]), EXPECTED)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (reply([0.2, 0.9001]), "row 2: expected probability 0.9, got 0.9001"),
        (reply([0.9, 0.2], [1, 0]), "row 1: expected probability"),
        (reply([0.2, None]), "row 2: .* got nan"),
        (reply([0.2, 0.9], [0, 0]), "row 2: probability 0.9 was decided as 0"),
        (reply([0.2]), "shape"),
        (reply([0.2, 0.9], []), "shape"),
        (reply([0.2, 0.9], status=202), "got 202"),
        (Reply(200, b"{}"), "unreadable"),
    ],
)
def test_a_wrong_answer_fails(wrong: Reply, message: str) -> None:
    with pytest.raises(BenchmarkError, match=message):
        check_reply(PREDICT, wrong, EXPECTED)


@pytest.mark.parametrize("network", [COFFEE, DIGITS, WIDE], ids=lambda network: network.name)
def test_answers_differ_enough_to_show_mixed_up_rows(network: Network) -> None:
    probabilities = np.sort(network.probabilities(network.rows(16, seed=1)))
    assert probabilities[0] < 0.4 < 0.6 < probabilities[-1]
    assert np.diff(probabilities).min() > 2 * TOLERANCE


@pytest.mark.parametrize("name", ["denserve", "fastapi"])
def test_a_real_server_passes_only_against_the_network_that_it_serves(name: str, tmp_path: Path) -> None:
    server = SERVERS[name]
    workload = WORKLOADS["coffee-1000"]
    right = make_traffic(server.protocol, add_bare(tmp_path / "served", COFFEE), workload).questions
    another = Network("coffee", (2, 4, 1), "Sigmoid", COFFEE.low, COFFEE.high)
    wrong = make_traffic(server.protocol, add_bare(tmp_path / "other", another), workload).questions
    with process.run(server, tmp_path / "served", a_core(), right[0].request) as running:
        assert os.sched_getaffinity(running.launched.process.pid) == {a_core()}
        check_server(running.port, server.protocol, right)
        with pytest.raises(BenchmarkError, match="expected probability"):
            check_server(running.port, server.protocol, wrong)
    assert running.launched.process.returncode is not None


def test_a_server_that_cannot_start_fails_with_its_log(tmp_path: Path) -> None:
    broken = Server("broken", (sys.executable, "-c", "raise SystemExit('no such device')"), PREDICT)
    with (
        pytest.raises(BenchmarkError, match=r"(?s)broken: it exited with status 1.*no such device"),
        process.run(broken, tmp_path, a_core(), ANYTHING),
    ):
        pass


@pytest.mark.parametrize(("status", "message"), [(302, r" [1-9][\d,]* not 200"), (None, r" [1-9][\d,]* socket errors")])
def test_a_load_fails_on_any_reply_but_200(status: int | None, message: str) -> None:
    require_program("wrk")
    with stub(status) as port, pytest.raises(BenchmarkError, match=message):
        apply_load(port, [ANYTHING], connections=1, seconds=1, core=a_core())


def test_the_report_takes_medians_and_marks_a_miss() -> None:
    rounds = {
        "coffee-1": {"denserve": runs(100, 290, 9000), "fastapi": runs(100, 100, 100)},
        "wide-1": {"denserve": runs(300), "fastapi": runs(100)},
        "digits-1": {"denserve": runs(300)},
        "lone": {"denserve": runs(100, p50_us=110), "fastapi": runs(100, p50_us=100)},
    }
    report = Report(1, 3, {}, {"servers": Section("Servers", rounds, compare(SERVER_TARGETS, rounds))})
    text = as_markdown(report)
    assert "| coffee, 1 row | denserve / fastapi | 2.90x | at least 3x | **MISSED** |" in text
    assert "| wide, 1 row | denserve / fastapi | 3.00x | at least 3x | met |" in text
    assert "| coffee, lone caller, p50 | denserve / fastapi | 1.10x | at most 1x | **MISSED** |" in text
    assert "MISSED: 2 of 3 targets" in text
    comparisons = json.loads(as_json(report))["sections"]["servers"]["comparisons"]
    assert [found["met"] for found in comparisons] == [False, True, False]


def test_a_target_is_judged_against_the_best_of_its_peers() -> None:
    timed = {"ours": runs(400), "batched": runs(200, p50_us=2000), "unbatched": runs(100, p50_us=125)}
    targets = [Target(workload, "ours", ("batched", "unbatched"), 1) for workload in ("coffee-1", "lone")]
    comparisons = compare(targets, {"coffee-1": timed, "lone": timed})
    assert [(found.other, found.ratio) for found in comparisons] == [("batched", 2), ("unbatched", 0.8)]
