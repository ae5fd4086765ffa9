"""Builds a catalog from the store. It reads files and loads models, so it runs off the loop."""

import asyncio
import logging
from dataclasses import replace

from app.errors import LoadError, show
from app.inference.batcher import Batcher
from app.inference.catalog import Catalog, Entry
from app.inference.device import Device
from app.inference.loading import load_version
from app.store.layout import Store, implied_default

logger = logging.getLogger("denserve")


class Reconciler:
    def __init__(self, store: Store, device: Device, loop: asyncio.AbstractEventLoop) -> None:
        self._store, self._device, self._loop = store, device, loop

    def next(self) -> Catalog:
        entries = {name: self._entry(name) for name in self._store.names() if self._store.versions(name)}
        catalog = Catalog(entries)
        try:
            default = self._store.recorded_default()
        except LoadError as error:
            return replace(catalog, failure=str(error))
        examples = {name: bool(entry.live and entry.live.model.manifest.example) for name, entry in entries.items()}
        return replace(catalog, default=default or implied_default(examples))

    def load(self, name: str, version: int) -> Batcher:
        return Batcher(load_version(self._store, name, version, self._device), self._loop)

    def _entry(self, name: str) -> Entry:
        entry = Entry(name, self._store.versions(name))
        try:
            deployment = self._store.deployment(name)
        except LoadError as error:
            return replace(entry, failures={None: str(error)})
        failures: dict[int | None, str] = {}
        for version in deployment.candidates if deployment else self._store.bare_versions(name):
            try:
                return replace(entry, deployment=deployment, live=self.load(name, version), failures=failures)
            except LoadError as error:
                logger.error("model %s version %d does not load: %s", show(name), version, error)
                failures[version] = str(error)
        return replace(entry, deployment=deployment, failures=failures)
