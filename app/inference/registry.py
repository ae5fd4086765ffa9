"""The set of loaded models. It belongs to the event loop's thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from app.errors import LoadError, UnavailableError, show
from app.inference.batcher import Batcher
from app.inference.catalog import Catalog, Entry
from app.inference.device import Device
from app.inference.reconciler import Reconciler
from app.store.layout import Store, no_such_version

# Versions that are loaded only because a request named them. The least recently used makes room for the next.
MOST_PINNED = 8


class Registry:
    def __init__(self, store: Store, device: Device) -> None:
        self.store, self.device = store, device
        self.catalog = Catalog()
        self._loop = asyncio.get_running_loop()
        self._reconciler = Reconciler(store, device, self._loop)
        self._pinned: dict[tuple[str, int], asyncio.Future[Batcher]] = {}
        self._pinned_loader = ThreadPoolExecutor(1, "denserve-pinned")
        self._required: list[str] = []

    async def start(self, required: list[str]) -> None:
        self.catalog = await asyncio.to_thread(self._reconciler.next)
        self._required = required or [
            name
            for name, entry in self.catalog.entries.items()
            if None in entry.failures or (entry.deployment and entry.deployment.live is not None)
        ]

    def stop(self) -> None:
        self._pinned_loader.shutdown(cancel_futures=True)

    def not_serving(self) -> list[str]:
        """The models that readiness waits for."""
        entries = self.catalog.entries
        return [name for name in self._required if name not in entries or entries[name].live is None]

    def find(self, name: str | None, version: int | None) -> "Batcher | asyncio.Future[Batcher]":
        """The batcher of a version or, while it loads, a future that many callers may share."""
        entry = self.catalog.entry(name)
        live = entry.live
        if version is None:
            if live is None:
                raise entry.unavailable()
            return live
        return live if live is not None and live.model.version == version else self._find_pinned(entry, version)

    def _find_pinned(self, entry: Entry, version: int) -> "Batcher | asyncio.Future[Batcher]":
        if version not in entry.versions:
            raise no_such_version(entry.name, version, entry.versions)
        key = (entry.name, version)
        loading = self._pinned.pop(key, None)
        if loading is None:
            self._make_room()
            loading = self._loop.run_in_executor(self._pinned_loader, self._load, *key)
        self._pinned[key] = loading
        return loading.result() if loading.done() and not loading.exception() else loading

    def _make_room(self) -> None:
        loaded = [key for key, loading in self._pinned.items() if loading.done()]
        while loaded and len(self._pinned) >= MOST_PINNED:
            del self._pinned[loaded.pop(0)]

    def _load(self, name: str, version: int) -> Batcher:
        try:
            return self._reconciler.load(name, version)
        except LoadError as error:
            raise UnavailableError(
                f"model {show(name)} version {version} failed to load: {error}", error.code
            ) from None
