"""The application that `denserve serve` runs in each worker. That process is denserve's own, and so is tuned."""

import asyncio
import gc
import multiprocessing
import shutil
import signal
import sys
from functools import cached_property

from starlette.types import Message, Receive, Scope, Send

from denserve_serving.http.app import create_app
from denserve_serving.http.gateway import Gateway
from denserve_serving.http.service import service_of
from denserve_serving.settings import Settings

_SWITCH_SECONDS = 0.0005
_YOUNG_OBJECTS = 20_000


class WorkerApp:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._app = create_app(settings)
        self._is_orphan = False

    @cached_property
    def gateway(self) -> Gateway:
        """The gateway, once the lifespan has started."""
        return service_of(self._app).gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._run_lifespan(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _run_lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch_and_send(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                _tune_interpreter()
                self._end_with_parent()
            elif self._is_orphan and self.settings.shared_folder:  # The parent would have removed it.
                shutil.rmtree(self.settings.shared_folder, ignore_errors=True)
            await send(message)

        await self._app(scope, receive, watch_and_send)

    def _end_with_parent(self) -> None:
        """Shut down as on SIGTERM if the parent is killed. A worker would otherwise hold the port for ever."""
        parent = multiprocessing.parent_process()
        if parent is None:
            return
        loop = asyncio.get_running_loop()

        def end() -> None:
            loop.remove_reader(parent.sentinel)
            self._is_orphan = True
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(parent.sentinel, end)


def create_worker_app() -> WorkerApp:
    """Make a worker's application, from the variables that `serve` has set."""
    return WorkerApp(Settings())


def _tune_interpreter() -> None:
    # While a thread decodes or loads, the loop waits this long each time that it needs the interpreter back.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # Start-up's objects never become garbage, and scanning them would pause callers.
    gc.set_threshold(_YOUNG_OBJECTS)  # Requests in flight are not garbage either.
