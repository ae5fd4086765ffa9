"""Loads a server with wrk."""

import json
import resource
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import HOST
from benchmarks.serving.client import TIMEOUT_SECONDS
from benchmarks.serving.errors import BenchmarkError
from benchmarks.serving.protocols import Request

_SCRIPT = Path(__file__).with_name("load.lua")
_POOL_BYTES = 16 << 20
_MIN_POOL = 16
_MAX_POOL = 10_000


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float
    p50_us: float
    wrk_cpu_seconds: float


def varied(make: Callable[[int], Request]) -> list[Request]:
    """Make different requests from seeds, as many as fit in a few megabytes."""
    count = _POOL_BYTES // len(make(0).body)
    return [make(seed) for seed in range(max(_MIN_POOL, min(_MAX_POOL, count)))]


def apply_load(port: int, requests: Sequence[Request], connections: int, seconds: int, core: int) -> Load:
    """Send the requests' bodies in turn, with the first one's path and headers."""
    request = requests[0]
    command = ["taskset", "--cpu-list", str(core), "wrk", "--threads=1", f"--connections={connections}"]
    command += [f"--duration={seconds}s", f"--timeout={TIMEOUT_SECONDS}s", f"--script={_SCRIPT}"]
    command += [f"--header={name}: {value}" for name, value in request.headers.items()]
    with tempfile.NamedTemporaryFile() as bodies:
        Path(bodies.name).write_bytes(b"".join(b"%d\n%b" % (len(each.body), each.body) for each in requests))
        command += [f"http://{HOST}:{port}{request.path}", "--", bodies.name]
        before = _children_cpu_seconds()
        wrk = subprocess.run(command, capture_output=True, text=True, timeout=seconds + TIMEOUT_SECONDS)
        used = _children_cpu_seconds() - before
    if wrk.returncode or not wrk.stdout.endswith("}\n"):
        raise BenchmarkError(f"wrk failed: {wrk.stderr.strip() or wrk.stdout.strip()}")
    totals = json.loads(wrk.stdout.splitlines()[-1])
    if totals["not_200"] or totals["socket_errors"] or not totals["requests"]:
        raise BenchmarkError(
            "under load: {requests:,} replies, {not_200:,} not 200, {socket_errors:,} socket errors".format(**totals)
        )
    return Load(totals["requests"], totals["duration_us"] / 1e6, totals["p50_us"], used)


def _children_cpu_seconds() -> float:
    """Counts only children that have ended, so a running server is not in it."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
