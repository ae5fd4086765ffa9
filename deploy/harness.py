"""What the checks of the deployment files share: processes on loopback, and claims that stop the run."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from deploy.check_image import ROOT, expect

__all__ = ["ROOT", "Bench", "bench", "call", "expect", "free_ports", "ready", "wait_for"]

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("DENSERVE_")}
ENVIRONMENT["ORT_DISABLE_TELEMETRY"] = "1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def call(port: int, path: str, body: object = None, key: str = "") -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        headers = {"X-API-Key": key} if key else {}
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def ready(port: int) -> bool:
    return call(port, "/health/ready")[0] == 200


def wait_for(what: str, holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, http.client.HTTPException):
            if holds():
                return
        time.sleep(0.1)
    sys.exit(f"FAILED  waited {seconds:g} s for {what}")


class Bench:
    """A scratch folder with a model store in it, and the processes started there."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.store = folder, folder / "models"
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, *command: str | Path, **variables: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"{len(self.processes)}-{Path(command[0]).name}.log").open("w") as log:
            process = subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT | variables, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def serve(self, port: int, **settings: object) -> subprocess.Popen[bytes]:
        settings = {"models": self.store, "port": port, "device": "cpu", **settings}
        variables = {f"DENSERVE_{name.upper()}": str(value) for name, value in settings.items()}
        return self.start(sys.executable, "-m", "denserve", "serve", **variables)

    def denserve(self, *arguments: str | Path) -> None:
        command = [sys.executable, "-m", "denserve", *arguments, "--models", self.store]
        done = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"FAILED  denserve {arguments[0]}: {done.stdout}{done.stderr}")

    def publish_two_versions(self, name: str) -> None:
        """Version 1 is live. To the row [1], it answers 0, and version 2 answers 1."""
        for bias, options in [(-5, []), (5, ["--no-promote"])]:
            file = self.folder / "weights.json"
            file.write_text(json.dumps({"layers": [{"weights": [[1]], "bias": [bias], "activation": "sigmoid"}]}))
            self.denserve("import", file, "--name", name, *options)

    def stop(self) -> None:
        for process in reversed(self.processes):
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def bench(*programs: str) -> Iterator[Bench]:
    """Ends what was started, and after a failure shows the end of each log."""
    if missing := [program for program in programs if shutil.which(program) is None]:
        sys.exit(f"not installed: {', '.join(missing)}. docs/kubernetes.md says what each check needs")
    with tempfile.TemporaryDirectory(prefix="denserve-check-") as folder:
        made = Bench(Path(folder))
        try:
            yield made
        except BaseException:
            for log in sorted(made.folder.glob("*.log")):
                print(f"-- {log.name}", *log.read_text().splitlines()[-8:], sep="\n", file=sys.stderr)
            raise
        finally:
            made.stop()
