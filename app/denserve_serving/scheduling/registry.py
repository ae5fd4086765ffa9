"""The set of loaded models, kept in step with the store. It belongs to the event loop's thread."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from denserve_serving.errors import InputError, LoadError, UnavailableError, show
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.scheduling.batcher import Batcher
from denserve_serving.scheduling.catalog import Catalog, ModelEntry
from denserve_serving.scheduling.comparison import Comparison
from denserve_serving.scheduling.reconciler import Reconciler
from denserve_serving.store.layout import Store, no_such_version

logger = logging.getLogger("denserve")

# Versions that are loaded only because a request named them. The least recently used makes room for the next.
MAX_PINNED = 8
_PINNED_RETRY_SECONDS = 1
# A store with many models is scanned less often, which keeps an idle service near idle.
_PERIOD_SECONDS_PER_MODEL = 0.01
_MIN_PERIOD_SECONDS = 0.5
_MAX_PERIOD_SECONDS = 1.2
_BUCKET_PERIOD_SECONDS = 2  # Each request to a bucket is billed.
_MIN_PAUSE_SECONDS = 0.1
_STOP_SECONDS = 5

LoadingBatcher = asyncio.Future[Batcher]


class Registry:
    def __init__(self, store: Store, device: Device) -> None:
        self.store = store
        self.device = device
        self.catalog = Catalog()
        self._loop = asyncio.get_running_loop()
        self._reconciler = Reconciler(store, device, self._loop)
        self._pinned: dict[tuple[str, int], LoadingBatcher] = {}
        self._pinned_loader = ThreadPoolExecutor(1, "denserve-pinned")
        self._required: list[str] = []
        self._stopping = threading.Event()
        # A daemon, so that a scan stuck on a dead network volume cannot hold up the exit.
        self._follower = threading.Thread(target=self._follow, name="denserve-store", daemon=True)

    async def start(self, required: list[str]) -> None:
        """Load the store's models, and follow the store from then on. Readiness waits for `required`, if given."""
        self.catalog = await asyncio.to_thread(self._reconciler.next, self.catalog)
        self._required = required or [
            name
            for name, entry in self.catalog.entries.items()
            if None in entry.failures or (entry.deployment and entry.deployment.live is not None)
        ]
        self._follower.start()

    def stop(self) -> None:
        self._stopping.set()
        self._pinned_loader.shutdown(cancel_futures=True)
        self._follower.join(_STOP_SECONDS)

    def not_serving(self) -> list[str]:
        """Return the models that readiness still waits for. One that has served is not waited for again."""
        entries = self.catalog.entries
        self._required = [name for name in self._required if name not in entries or entries[name].live is None]
        return self._required

    def choose(self, entry: ModelEntry, version: int | str | None, key: str | None = None) -> Batcher | LoadingBatcher:
        """Return the batcher for a number, a label or neither; or, while it loads, a future that callers share.

        `key` is the id that the request's rows share, if there is one.
        """
        live = entry.live
        comparison = entry.comparison
        if version is None or version == "live":
            if live is None:
                raise entry.unavailable()
            if comparison is not None and version is None and comparison.takes(key):
                return comparison.batcher
            return live
        if comparison is not None and version == comparison.batcher.model.version:
            return comparison.batcher
        if comparison is not None and version == "canary" and comparison.share:
            return comparison.batcher
        if isinstance(version, str):
            raise no_such_label(entry.name, version)
        if live is not None and live.model.version == version:
            return live
        return self._pin(entry, version)

    def comparison_with(self, model: Model) -> Comparison | None:
        """Return the canary or shadow that is being compared with `model`, if there is one."""
        entry = self.catalog.entries.get(model.name)
        if entry is not None and entry.comparison is not None and entry.comparison.live is model:
            return entry.comparison
        return None

    def _follow(self) -> None:
        """Poll the store, since a bind mount or a network volume sends no events."""
        catalog = self.catalog
        pause = _MIN_PERIOD_SECONDS
        while not self._stopping.wait(pause):
            started = time.monotonic()
            try:
                latest = self._reconciler.next(catalog)
            except Exception:
                logger.exception("the store could not be scanned")
                continue
            if latest != catalog:
                catalog = latest
                self._loop.call_soon_threadsafe(self._swap, catalog)
            period = _PERIOD_SECONDS_PER_MODEL * len(catalog.entries)
            period = min(_MAX_PERIOD_SECONDS, max(_MIN_PERIOD_SECONDS, period))
            if self.store.files.is_remote:
                period = _BUCKET_PERIOD_SECONDS
            pause = max(_MIN_PAUSE_SECONDS, period - (time.monotonic() - started))

    def _swap(self, catalog: Catalog) -> None:
        """Replace the catalog. A request that has found its batcher keeps it, so nothing in flight notices."""
        old = self.catalog.entries
        self.catalog = catalog
        for name, version in list(self._pinned):
            if catalog.entries.get(name) is not old.get(name):
                del self._pinned[name, version]
        self.not_serving()

    def _pin(self, entry: ModelEntry, version: int) -> Batcher | LoadingBatcher:
        if version not in entry.versions:
            raise no_such_version(entry.name, version, entry.versions)
        if entry.deployment is not None:
            entry.deployment.check_answers(entry.name, version)
        key = (entry.name, version)
        loading = self._pinned.pop(key, None)
        if loading is None:
            loading = self._loop.run_in_executor(self._pinned_loader, self._load, *key)
            loading.add_done_callback(partial(self._loaded, key))
        self._pinned[key] = loading
        if loading.done() and not loading.exception():
            return loading.result()
        return loading

    def _loaded(self, key: tuple[str, int], loading: LoadingBatcher) -> None:
        if loading.cancelled() or loading.exception():
            self._loop.call_later(_PINNED_RETRY_SECONDS, lambda: self._pinned.pop(key, None))
        loaded = [other for other, future in self._pinned.items() if future.done()]
        for oldest in loaded[:-MAX_PINNED]:
            del self._pinned[oldest]

    def _load(self, name: str, version: int) -> Batcher:
        try:
            return self._reconciler.load(name, version)
        except LoadError as error:
            raise UnavailableError(
                f"model {show(name)} version {version} failed to load: {error}", error.code
            ) from None


def no_such_label(name: str, label: str) -> InputError:
    return InputError(
        f'model {show(name)} has no label {show(label)}: there are "live" and, during one, "canary"', "no_such_label"
    )
