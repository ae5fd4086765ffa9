"""Runs the service on uvicorn, in one process or several."""

import multiprocessing
import os
import resource
import signal
import socket
import ssl
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from denserve_serving.cpus import usable_cpus
from denserve_serving.errors import DenserveError, InputError
from denserve_serving.http.access import AccessControl
from denserve_serving.logs import log_config
from denserve_serving.protocols.codecs import NATIVE, find_route
from denserve_serving.runtime.device import Requested, choose_device
from denserve_serving.settings import Settings
from denserve_serving.store.layout import Store

MAX_DEFAULT_WORKERS = 4
_FINISH_SECONDS = 30
_ACCEPTS_PER_TURN = 8
_APP_FACTORY = "denserve_serving.http.worker:create_worker_app"
_FAST_PATH = "denserve_serving.http.fast_path:FastPathConnection"
_PLAIN_CONNECTION = "denserve_serving.http.connection:Connection"


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    # Each worker does these again. Failing here gives one line in place of workers that die and are replaced.
    Store.for_reading(settings.models)
    AccessControl(settings)
    _check_tls(settings)
    workers = settings.workers or min(MAX_DEFAULT_WORKERS, usable_cpus())
    if settings.device == "cuda":
        workers = settings.workers or 1
    # A worker that loses its GPU ends itself, so even a lone one needs a parent to replace it.
    supervised = workers > 1
    if settings.device == "cuda" or (settings.device == "auto" and not supervised):
        supervised |= _cuda_works(settings.device)
    with suppress(ValueError, OSError):
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    # uvicorn raises the signal again after its shutdown, which would otherwise end the process with status 143.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The fast path would take Vertex AI's route for TensorFlow Serving's, which it can look like.
    is_fast = settings.fast_lane and find_route(settings.predict_route or "") in (None, NATIVE)
    with ExitStack() as stack:
        shared = None
        if workers > 1:
            shared = stack.enter_context(tempfile.TemporaryDirectory(prefix="denserve-"))
        os.environ.update(settings.model_copy(update={"workers": workers, "shared_folder": shared}).as_variables())
        config = uvicorn.Config(
            _APP_FACTORY,
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=workers,
            http=_FAST_PATH if is_fast else _PLAIN_CONNECTION,
            lifespan="on",
            ws="none",
            log_config=log_config(settings),
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=_FINISH_SECONDS,
            timeout_worker_healthcheck=_FINISH_SECONDS,
            ssl_certfile=settings.ssl_certfile,
            ssl_keyfile=settings.ssl_keyfile,
            ssl_ca_certs=settings.ssl_ca_certs,
            ssl_cert_reqs=ssl.CERT_REQUIRED if settings.ssl_ca_certs else ssl.CERT_NONE,
        )
        if supervised:
            _supervise(config)
        else:
            _run_alone(config)


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # uvicorn keeps the worker's end of its health-check pipe open too. Were the worker to exit during a check,
        # as one that is freeing a GPU may well do, its replacement would wait for the whole timeout.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def _listeners(config: uvicorn.Config) -> list[socket.socket]:
    """Bind the port, and return several handles to it.

    In a turn of the loop, libuv accepts one connection from each handle. With one handle, callers that connect for each
    request would never share a pass.
    """
    listener = config.bind_socket()
    return [listener, *(listener.dup() for _ in range(_ACCEPTS_PER_TURN - 1))]


def _supervise(config: uvicorn.Config) -> None:
    supervisor = _Supervisor(config, _listeners(config))
    supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise DenserveError("a worker could not start: the log has the cause")


def _run_alone(config: uvicorn.Config) -> None:
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run(_listeners(config))


def _cuda_works(requested: Requested) -> bool:
    """Try CUDA in a child process, since one that has loaded it keeps its memory, on the GPU too."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(choose_device, requested).result().name == "cuda"


def _check_tls(settings: Settings) -> None:
    if settings.ssl_certfile is None:
        if settings.ssl_keyfile or settings.ssl_ca_certs:
            raise InputError("TLS needs --ssl-certfile too")
        return
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile)
        if settings.ssl_ca_certs:
            context.load_verify_locations(settings.ssl_ca_certs)
    except OSError as error:
        raise InputError(f"the TLS files cannot be loaded: {error}") from None
