"""Starts servers on loopback, waits for them, and stops them. The tests and the benchmarks share it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

HOST = "127.0.0.1"
DENSERVE = str(Path(sys.executable).with_name("denserve"))
_POLL_SECONDS = 0.02
_STOP_SECONDS = 20
_LOG_TAIL_CHARACTERS = 2000


class HarnessError(Exception):
    """A wait ran out, or a server did not start or did not stop."""


def wait_for[T](
    condition: Callable[[], T], seconds: float = 30, what: str = "a condition", poll_seconds: float = _POLL_SECONDS
) -> T:
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() >= deadline:
            raise HarnessError(f"timed out after {seconds:g} s, waiting for {what}")
        time.sleep(poll_seconds)
    return result


def free_ports(count: int) -> list[int]:
    """Return that many different ports on which nothing listens."""
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def free_port() -> int:
    return free_ports(1)[0]


class Server(httpx.Client):
    """A server's process, and an HTTP client of it."""

    def __init__(self, process: subprocess.Popen[bytes], port: int, log: Path) -> None:
        super().__init__(base_url=f"http://{HOST}:{port}", trust_env=False, timeout=60)
        self.process = process
        self.port = port
        self._log = log

    @property
    def log(self) -> str:
        """All that it has written to stdout and stderr."""
        return self._log.read_text(errors="replace")

    def predict(self, rows: object, **fields: object) -> Any:
        """Post rows to denserve's /predict, and return the reply, which must be a 200."""
        reply = self.post("/predict", json={"instances": rows, **fields})
        if reply.status_code != 200:
            raise AssertionError(f"/predict answered {reply.status_code}: {reply.text}")
        return reply.json()

    def connect(self) -> socket.socket:
        return socket.create_connection((HOST, self.port), timeout=30)

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise HarnessError(f"it exited with status {self.process.returncode}")

    def is_up(self) -> bool:
        """Return whether it accepts connections. Raise if it has exited."""
        self.check_running()
        with suppress(ConnectionError), self.connect():
            return True
        return False

    def answers(self, path: str) -> bool:
        """Return whether a GET of the path has a 200. Raise if it has exited."""
        self.check_running()
        try:
            return self.get(path).status_code == 200
        except httpx.TransportError:
            return False

    def processes(self) -> list[psutil.Process]:
        """Return its process and all that descend from it."""
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self.processes())

    def cpu_seconds(self) -> float:
        times = [process.cpu_times() for process in self.processes()]
        return float(sum(used.user + used.system + used.children_user + used.children_system for used in times))


@contextmanager
def launch(
    command: Sequence[object],
    port: int,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    own_group: bool = False,
) -> Iterator[Server]:
    """Start any program that will listen on the port, and stop it afterwards. Do not wait for it to listen.

    `env` is its whole environment; the default is this process's. With `own_group`, for another's program that may
    not pass signals on, they go to all its processes, and those that linger are killed with no complaint.
    An exception that passes through gains the end of the log as a note.
    """
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**(env or os.environ), "ORT_DISABLE_TELEMETRY": "1"},
            cwd=cwd,
            start_new_session=own_group,
        )
        try:
            with Server(process, port, Path(log.name)) as server:
                yield server
        except Exception as error:
            tail = Path(log.name).read_text(errors="replace")[-_LOG_TAIL_CHARACTERS:]
            error.add_note(f"The log of {Path(str(command[0])).name} ends:\n{tail}")
            raise
        finally:
            if own_group:
                _stop_group(process)
            else:
                _stop(process)


@contextmanager
def serving(
    store: Path | None,
    *options: object,
    command: Sequence[str] = (DENSERVE, "serve"),
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    port: int | None = None,
) -> Iterator[Server]:
    """Start denserve on the store, with one worker unless told otherwise, and wait until it accepts connections.

    `env` adds to this process's environment.
    """
    port = port or free_port()
    environment = os.environ | {"DENSERVE_WORKERS": "1"}
    if store:
        environment["DENSERVE_MODELS"] = str(store)
    environment.update(env or {})
    with launch([*command, "--port", port, *options], port, environment, cwd) as server:
        wait_for(server.is_up, what="the server to listen")
        yield server


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
        process.wait()
        raise HarnessError(f"the server was still running {_STOP_SECONDS} s after SIGTERM") from None


def _stop_group(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    os.killpg(process.pid, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
