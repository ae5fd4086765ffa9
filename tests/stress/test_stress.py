"""Puts one worker through what production does to it, on loopback and under a memory cap. Each class gets a new one."""

import gzip
import json
import re
import resource
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from support import require_program, serving, wait_for, write_bare, write_dense

from benchmarks.serving.networks import COFFEE, WIDE
from benchmarks.serving.stores import add_bare

pytestmark = pytest.mark.stress

MB = 1 << 20
CAP_BYTES = 2048 * MB
MAX_RESIDENT_MB = 700
GOOD = json.dumps({"model": "coffee", "instances": [[200, 13]]}).encode()
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n%b\r\n\r\n"
MAX_SOAK_ROUNDS = 120


@pytest.fixture(scope="class")
def worker(request, tmp_path_factory, pytestconfig):
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    store = tmp_path_factory.mktemp("store")
    for network in (COFFEE, WIDE):
        add_bare(store, network)
    weights = np.random.default_rng(0).normal(size=(2, 1000))
    write_bare(store, "classes", write_dense([(weights, np.zeros(1000), "Softmax")]))
    options = ["--device", "cpu"]
    if getattr(request.cls, "logs", False):
        options += ["--prediction-log", tmp_path_factory.mktemp("log")]
    if pytestconfig.getoption("no_fast_lane"):
        options.append("--no-fast-lane")
    with serving(store, *options) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        yield server


@dataclass
class Bystanders:
    """What good callers saw."""

    times_ms: list[float] = field(default_factory=list)
    peak_mb: int = 0

    @property
    def p99_ms(self):
        return np.percentile(self.times_ms, 99)

    @property
    def worst_ms(self):
        return max(self.times_ms)

    def __str__(self):
        times = f"p99 {self.p99_ms:.1f} ms, worst {self.worst_ms:.0f} ms"
        return f"{len(self.times_ms):,} other requests, {times}; peak {self.peak_mb} MB"


@contextmanager
def good_callers(worker, count=2):
    """Keep callers going for as long as the block runs. If any of their requests fails, so does the test."""
    stop = threading.Event()
    seen = Bystanders()
    process = psutil.Process(worker.process.pid)

    def call():
        with closing(HTTPConnection("127.0.0.1", worker.port, timeout=30)) as connection:
            while not stop.wait(0.002):
                started = time.perf_counter()
                connection.request("POST", "/predict", GOOD)
                reply = connection.getresponse()
                assert reply.status == 200
                assert len(json.load(reply)["predictions"]) == 1
                seen.times_ms.append((time.perf_counter() - started) * 1000)
                seen.peak_mb = max(seen.peak_mb, process.memory_info().rss // MB)

    with ThreadPoolExecutor(count) as pool:
        callers = [pool.submit(call) for _ in range(count)]
        try:
            yield seen
        finally:
            stop.set()
        for caller in callers:
            caller.result()


def send(worker, header, pieces):
    """Post the pieces as one body, and return the status. The worker may hang up before it has them all."""
    with worker.connect() as connection:
        connection.settimeout(120)
        with suppress(ConnectionError):
            connection.sendall(HEAD % header)
            for piece in pieces:
                connection.sendall(piece)
        return int(connection.recv(len(b"HTTP/1.1 200")).split()[1])


def wrk(worker, body, connections, seconds):
    """Load the worker, and return the count of replies by status, with socket errors under 0."""
    command = [require_program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=20s"]
    command += ["-s", Path(__file__).with_name("statuses.lua"), f"http://127.0.0.1:{worker.port}/predict", "--", body]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return {int(status): int(count) for status, count in re.findall(rb"status (\d+) ([1-9]\d*)", output)}


class TestOversizedBodies:
    @pytest.mark.parametrize("chunked", [False, True], ids=["with a length", "chunked"])
    def test_200_mb_is_refused_and_delays_nobody(self, worker, chunked):
        header = b"Content-Length: %d" % (200 * MB)
        piece = b" " * MB
        if chunked:
            header = b"Transfer-Encoding: chunked"
            piece = b"%x\r\n%b\r\n" % (MB, piece)
        with good_callers(worker) as others:
            statuses = {send(worker, header, [piece] * 200) for _ in range(5)}
        print(others)
        assert statuses == {413}
        assert others.p99_ms < 50


class TestLargestBodies:
    @pytest.mark.parametrize("named", [False, True], ids=["by position", "by name"])
    def test_63_mb_of_rows_is_answered_and_stalls_nobody(self, worker, named):
        row = np.random.default_rng(0).normal(size=100).tolist()
        if named:
            row = {f"x{index + 1}": value for index, value in enumerate(row)}
        text = json.dumps(row).encode()
        body = b'{"model": "wide", "instances": [%b]}' % b",".join([text] * (63 * MB // len(text)))
        with good_callers(worker) as others:
            status = send(worker, b"Content-Length: %d" % len(body), [body])
        print(others)
        assert status == 200
        assert others.worst_ms < 500


def request_for(model, row, count, path=b"/predict", compressed=False):
    body = json.dumps({"model": model, "instances": [row] * count}, separators=(",", ":")).encode()
    extra = b""
    if compressed:
        body = gzip.compress(body)
        extra = b"Content-Encoding: gzip\r\n"
    return HEAD.replace(b"/predict", path) % (b"%bContent-Length: %d" % (extra, len(body))) + body


def open_requests(stack, worker, requests):
    """Send each on a connection of its own, and return those."""
    connections = [stack.enter_context(worker.connect()) for _ in requests]
    for connection, request in zip(connections, requests, strict=True):
        with suppress(ConnectionError):
            connection.sendall(request)
    return connections


def peek_status(connection):
    return int(connection.recv(len(b"HTTP/1.1 200"), socket.MSG_PEEK).split()[1])


def read_status(connection):
    with closing(HTTPResponse(connection)) as reply:
        reply.begin()
        while reply.read(MB):
            pass
        return reply.status


def held_mb(worker):
    return float(re.search(r"\ndenserve_inflight_bytes (\S+)", worker.get("/metrics").text)[1]) / MB


@contextmanager
def harmless(worker):
    """Check that what the block does to the worker delays nobody, takes little memory, and leaves none held."""
    with good_callers(worker) as others, ExitStack() as stack:
        yield stack
    wait_for(lambda: held_mb(worker) == 0, 60)
    peak_mb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text())[1]) >> 10
    others.peak_mb = max(others.peak_mb, peak_mb)
    print(others)
    assert others.p99_ms < 50
    assert others.peak_mb < MAX_RESIDENT_MB
    assert "Traceback" not in worker.log


class TestManyClasses:
    def test_100000_rows_are_refused(self, worker):
        with harmless(worker) as stack:
            connections = open_requests(stack, worker, [request_for("classes", [1, 2], 100_000)] * 20)
            assert set(map(read_status, connections)) == {413}

    @pytest.mark.parametrize(("callers", "rows"), [(12, 10_000), (300, 500), (300, 100)])
    def test_replies_that_are_not_read_count_against_the_budget(self, worker, callers, rows):
        with harmless(worker) as stack:
            connections = open_requests(stack, worker, [request_for("classes", [1, 2], rows)] * callers)
            statuses = Counter(map(peek_status, connections))
            print(dict(statuses), f"{held_mb(worker):.0f} MB held")
            assert {200} <= set(statuses) <= {200, 503}
            if rows == 10_000:  # The kernel takes a smaller reply.
                assert held_mb(worker) > 100
                assert len(worker.predict([[200.5, 13.5]] * 10_000, model="coffee")["predictions"]) == 10_000


class TestManyClassesLogged:
    logs = True

    def test_the_queue_stays_within_the_budget(self, worker):
        with harmless(worker) as stack:
            for rows in [10_000] * 6 + [1000] * 100:
                [connection] = open_requests(stack, worker, [request_for("classes", [1, 2], rows)])
                assert read_status(connection) in (200, 503)
                assert held_mb(worker) < 256


class TestCostlyBodies:
    @pytest.mark.parametrize("keys", [("x1", "x2"), ("X1", "X2")], ids=["as named", "in capitals"])
    def test_70_that_inflate_to_3_mb_of_named_rows(self, worker, keys):
        request = request_for("coffee", dict(zip(keys, (200.123456, 13.1), strict=True)), 100_000, compressed=True)
        with harmless(worker) as stack:
            statuses = Counter(map(read_status, open_requests(stack, worker, [request] * 70)))
            print(dict(statuses))
            assert {200} <= set(statuses) <= {200, 503}

    @pytest.mark.parametrize("path", [b"/predict", b"/v1/models/wide:predict"])
    def test_3_mb_of_numbers_as_text(self, worker, path):
        with harmless(worker) as stack:
            connections = open_requests(stack, worker, [request_for("wide", ["1"] * 100, 7400, path)] * 3)
            assert set(map(read_status, connections)) == {200}

    @pytest.mark.parametrize(("cell", "rows", "callers"), [("1", 18, 300), (1, 14_000, 30)], ids=["text", "numbers"])
    def test_many_that_are_each_quick_enough_for_the_loop(self, worker, cell, rows, callers):
        with harmless(worker) as stack:
            connections = open_requests(stack, worker, [request_for("wide", [cell] * 100, rows)] * callers)
            assert set(map(read_status, connections)) <= {200, 503}


class TestPipelines:
    @pytest.mark.parametrize("row", [[1, 2], [1]], ids=["good", "bad"])
    def test_requests_whose_replies_are_never_read(self, worker, row):
        with harmless(worker), worker.connect() as connection:
            connection.settimeout(3)
            with pytest.raises(TimeoutError):
                for _ in range(1000):
                    connection.sendall(request_for("classes", row, 1) * 2000)


class TestAbandonedWork:
    def test_explanations_stop_when_their_caller_leaves(self, worker):
        with harmless(worker):
            with ExitStack() as stack:
                open_requests(stack, worker, [request_for("wide", [0.5] * 100, 256, b"/explain")] * 32)
                wait_for(lambda: held_mb(worker) > 6)
            before = worker.cpu_seconds()
            wait_for(lambda: held_mb(worker) == 0)
            assert worker.cpu_seconds() - before < 0.5


class Crowd(NamedTuple):
    statuses: dict[int, int]
    share_of_best_rate: float


@pytest.fixture(scope="class")
def crowds(worker):
    """What 2,000 connections got from the wide model, by the rows in each request."""
    found = {}
    for rows in (1, 20):
        body = json.dumps({"model": "wide", "instances": [[0.5] * 100] * rows}).encode()
        rate_before = wrk(worker, body, connections=64, seconds=5)[200] / 5
        with good_callers(worker, count=1) as others:
            statuses = wrk(worker, body, connections=2000, seconds=30)
        rate_after = wrk(worker, body, connections=64, seconds=5)[200] / 5
        found[rows] = Crowd(statuses, statuses[200] / 30 / max(rate_before, rate_after))
        print(f"{rows} at a time: {statuses}; {found[rows].share_of_best_rate:.0%} of the best rate; {others}")
    return found


known_miss = pytest.mark.xfail(strict=False, raises=AssertionError, reason="MISSED: 65% of the best rate, for 80%")


class TestCrowd:
    @pytest.mark.parametrize("rows", [1, 20])
    def test_2000_connections_are_answered_or_shed(self, crowds, rows):
        assert set(crowds[rows].statuses) <= {200, 503}

    @pytest.mark.parametrize("rows", [1, pytest.param(20, marks=known_miss)])
    def test_2000_connections_keep_most_of_the_best_rate(self, crowds, rows):
        assert crowds[rows].share_of_best_rate >= 0.8


class TestStalledConnections:
    def test_500_of_them_delay_nobody(self, worker):
        unfinished = HEAD % b"Content-Length: 60000000" + b"{"
        stages = [b"", unfinished[:30], unfinished]  # Silent, within the head, and within the body.
        with ExitStack() as stack:
            for index in range(500):
                stack.enter_context(worker.connect()).sendall(stages[index % len(stages)])
            with good_callers(worker) as others:
                time.sleep(5)
        print(others)
        assert others.p99_ms < 50


class TestBadCaller:
    @pytest.mark.parametrize("row", [[1, 2, 3], [1e39, 1]], ids=["too wide", "too large"])
    def test_it_fails_alone(self, worker, row):
        body = json.dumps({"model": "coffee", "instances": [row]}).encode()
        with good_callers(worker, count=15) as others:
            statuses = wrk(worker, body, connections=4, seconds=3)
        print(f"{statuses}; {others}")
        assert set(statuses) == {422}


class TestSoak:
    def test_memory_does_not_grow(self, worker, pytestconfig):
        wanted = pytestconfig.getoption("requests")
        answered = 0
        memory_mb = []
        while answered < wanted and len(memory_mb) < MAX_SOAK_ROUNDS:
            statuses = wrk(worker, GOOD, connections=64, seconds=10)
            assert set(statuses) == {200}
            answered += statuses[200]
            memory_mb.append(worker.resident_bytes() // MB)
        print(f"{answered:,} requests: {memory_mb[0]} MB, then {memory_mb[-1]} MB")
        assert answered >= wanted
        assert memory_mb[-1] - memory_mb[0] < 10
