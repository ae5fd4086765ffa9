"""Puts one worker through what production does to it, on loopback and under a memory cap. It exits 1 on a miss."""

import json
import re
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

from benchmarks.serving.networks import COFFEE, WIDE
from benchmarks.serving.stores import add_bare
from benchmarks.swaps import serving

CAP_BYTES = 1 << 30
GOOD = json.dumps({"model": "coffee", "instances": [[200, 13]]}).encode()
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n%b\r\n\r\n"
_COUNT_STATUSES = """
local threads = {}
function setup(thread) table.insert(threads, thread) end
function init(args) wrk.method, wrk.body, seen = "POST", args[1], {} end
function response(status) seen[status] = (seen[status] or 0) + 1 end
function done(summary)
  for status, count in pairs(threads[1]:get("seen")) do print("status " .. status .. " " .. count) end
  local e = summary.errors
  print("status 0 " .. (e.connect + e.read + e.write + e.timeout))
end
"""
Finding = tuple[bool, str]


class Stress:
    def __init__(self, server: psutil.Process, port: int, folder: Path, requests: int) -> None:
        self.server, self.port, self.requests = server, port, requests
        self.script = folder / "statuses.lua"
        self.script.write_text(_COUNT_STATUSES)

    def beside(self, trouble: Callable[[], object], callers: int = 2) -> tuple[object, np.ndarray, int]:
        """What `trouble` gives, and meanwhile good callers' times in ms and the peak memory. A failure ends the run."""
        stop, peak = threading.Event(), [0]

        def call() -> list[float]:
            connection, times = HTTPConnection("127.0.0.1", self.port, timeout=30), []
            while not stop.wait(0.002):
                started = time.perf_counter()
                connection.request("POST", "/predict", GOOD)
                if (reply := connection.getresponse()).status != 200 or len(json.load(reply)["predictions"]) != 1:
                    raise SystemExit(f"a good request got {reply.status}")
                times.append((time.perf_counter() - started) * 1000)
                peak[0] = max(peak[0], self.server.memory_info().rss >> 20)
            return times

        with ThreadPoolExecutor(callers) as pool:
            running = [pool.submit(call) for _ in range(callers)]
            try:
                outcome = trouble()
            finally:
                stop.set()
            return outcome, np.concatenate([caller.result() for caller in running]), peak[0]

    def send(self, header: bytes, pieces: Iterator[bytes]) -> int:
        with socket.create_connection(("127.0.0.1", self.port), timeout=120) as connection:
            with suppress(ConnectionError):
                connection.sendall(HEAD % header)
                for piece in pieces:
                    connection.sendall(piece)
            return int(connection.recv(12)[9:])

    def wrk(self, body: bytes, connections: int, seconds: int) -> dict[int, int]:
        """Replies by status, with socket errors under 0."""
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=20s", "-s", self.script]
        output = subprocess.run(
            [*command, f"http://127.0.0.1:{self.port}/predict", "--", body], capture_output=True, check=True
        )
        return {int(status): int(count) for status, count in re.findall(rb"status (\d+) ([1-9]\d*)", output.stdout)}

    def oversized(self) -> Iterator[Finding]:
        block = b" " * 2**20
        for name, header, piece in (
            ("with a length", b"Content-Length: %d" % (200 << 20), block),
            ("chunked", b"Transfer-Encoding: chunked", b"100000\r\n%b\r\n" % block),
        ):
            statuses, times, peak = self.beside(
                lambda h=header, p=piece: {self.send(h, iter([p] * 200)) for _ in range(5)}
            )
            p99 = np.percentile(times, 99)
            yield statuses == {413} and p99 < 50, f"200 MB {name}: {statuses}; others' p99 {p99:.1f} ms; peak {peak} MB"

    def largest(self) -> Iterator[Finding]:
        row = np.random.default_rng(0).normal(size=100).tolist()
        for name, one in (("by position", row), ("by name", {f"x{i + 1}": value for i, value in enumerate(row)})):
            text = json.dumps(one).encode()
            body = b'{"model": "wide", "instances": [%b]}' % b",".join([text] * ((63 << 20) // len(text)))
            status, times, peak = self.beside(lambda b=body: self.send(b"Content-Length: %d" % len(b), iter([b])))
            text = f"63 MB of rows {name}: {status}; others' p99 {np.percentile(times, 99):.0f} ms"
            yield status == 200 and times.max() < 500, f"{text}, worst {times.max():.0f} ms; peak {peak} MB"

    def crowd(self) -> Iterator[Finding]:
        for rows in (1, 20):
            body = json.dumps({"model": "wide", "instances": [[0.5] * 100] * rows}).encode()
            before = self.wrk(body, 64, 5)[200] / 5
            statuses, _, peak = self.beside(lambda b=body: self.wrk(b, 2000, 30), callers=1)
            share = statuses[200] / 30 / max(before, self.wrk(body, 64, 5)[200] / 5)
            text = f"2,000 connections to wide, {rows} at a time: {statuses}; {share:.0%} of the best; peak {peak} MB"
            yield set(statuses) <= {200, 503} and share >= 0.8, text

    def stalled(self) -> Iterator[Finding]:
        with ExitStack() as stack:
            for index in range(500):
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                connection.sendall((HEAD % b"Content-Length: 60000000" + b"{")[: (0, 30, 999)[index % 3]])
            _, times, peak = self.beside(lambda: time.sleep(5))
        p99 = np.percentile(times, 99)
        yield p99 < 50, f"500 stalled connections: {len(times):,} other requests, p99 {p99:.1f} ms; peak {peak} MB"

    def bad_caller(self) -> Iterator[Finding]:
        bodies = [json.dumps({"model": "coffee", "instances": rows}).encode() for rows in ([[1, 2, 3]], [[1e39, 1]])]
        refused, times, _ = self.beside(lambda: [self.wrk(body, 4, 3) for body in bodies], callers=15)
        yield (
            all(set(found) == {422} for found in refused),
            f"15 good callers beside a bad one: {len(times):,} good, none failed; {refused}",
        )

    def soak(self) -> Iterator[Finding]:
        done, memory = 0, []
        while done < self.requests and len(memory) < 120:
            statuses = self.wrk(GOOD, 64, 10)
            if set(statuses) != {200}:
                raise SystemExit(f"under steady load: {statuses}")
            done += statuses[200]
            memory.append(self.server.memory_info().rss >> 20)
        yield (
            done >= self.requests and memory[-1] - memory[0] < 10,
            f"{done:,} requests: {memory[0]} MB, then {memory[-1]} MB",
        )


SCENARIOS = ("oversized", "largest", "crowd", "stalled", "bad_caller", "soak")


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--requests", type=int, default=5_000_000, help="for the soak")
    parser.add_argument("--no-fast-lane", action="store_true")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    held = True
    with tempfile.TemporaryDirectory() as name:
        for network in (COFFEE, WIDE):
            add_bare(Path(name), network)
        options = ("--workers", "1", "--device", "cpu", *["--no-fast-lane"] * arguments.no_fast_lane)
        for scenario in arguments.scenarios:
            with serving(Path(name), *options) as (server, port):
                server.rlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
                for passed, text in getattr(Stress(server, port, Path(name), arguments.requests), scenario)():
                    print("held  " if passed else "MISSED", text, flush=True)
                    held &= bool(passed)
    return int(not held)


if __name__ == "__main__":
    sys.exit(main())
