"""Builds the next catalog from the store and the current one. It reads files and loads models, off the loop."""

import asyncio
import logging
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from denserve_serving.errors import BucketError, InputError, LoadError, show
from denserve_serving.inference.loading import load_version
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.scheduling.batcher import Batcher
from denserve_serving.scheduling.catalog import Catalog, ModelEntry
from denserve_serving.scheduling.comparison import Comparison
from denserve_serving.store.compatibility import changes
from denserve_serving.store.default_model import read_record
from denserve_serving.store.deployment import Deployment
from denserve_serving.store.layout import DEPLOYMENT, MANIFEST, REPORT, Store, key_of
from denserve_serving.store.live import live_candidates
from denserve_serving.store.unserved import unserved_folders

logger = logging.getLogger("denserve")

# A failure is tried again as soon as its files change, and after this long in case the cause lay elsewhere.
RETRY_SECONDS = 10
# A model is dropped only after this many scans without it, since a store that is vanishing loses its models one by one.
_SCANS_TO_DROP = 3


class _VersionStamps(NamedTuple):
    graph: Hashable | None
    manifest: Hashable | None


class _CachedDeployment(NamedTuple):
    stamp: Hashable | None
    deployment: Deployment | None


@dataclass(frozen=True)
class _Load:
    """The latest attempt to load a version."""

    stamps: _VersionStamps
    batcher: Batcher | None  # After a failure, what was loaded from these files while they were still good.
    failure: str | None
    time: float


class Reconciler:
    """One thread at a time calls `next`. `load` keeps no state, so any thread may call it."""

    def __init__(self, store: Store, device: Device, loop: asyncio.AbstractEventLoop) -> None:
        self._store = store
        self._device = device
        self._loop = loop
        self._loads: dict[tuple[str, int], _Load] = {}
        self._records: dict[str, _CachedDeployment] = {}
        self._implied = Catalog()  # The implied default, and the entries that it was worked out from.
        self._absences: dict[str, int] = {}

    def next(self, current: Catalog) -> Catalog:
        """Scan the store, load what has changed, and return the catalog that should replace `current`."""
        try:
            with self._store.files.scanning():
                catalog = self._scan(current)
                if catalog.failure is None:
                    catalog = replace(catalog, unserved=unserved_folders(self._store, set(catalog.entries)))
        except OSError as error:
            catalog = replace(current, failure=f"the store cannot be read: {error.strerror}")
        except BucketError as error:
            catalog = replace(current, failure=f"the store cannot be read: {error}")
        _log_changes(current, catalog)
        return catalog

    def load(self, name: str, version: int) -> Batcher:
        try:
            return Batcher(load_version(self._store, name, version, self._device), self._loop)
        except LoadError, BucketError:
            raise
        except Exception as error:  # Whatever a damaged version does, it must harm no other.
            logger.exception("model %s version %d failed unexpectedly", show(name), version)
            raise LoadError(f"it failed unexpectedly with {type(error).__name__}; the log has the cause") from None

    def _scan(self, current: Catalog) -> Catalog:
        names = self._store.names()
        found = (self._entry(current.entries.get(name) or ModelEntry(name)) for name in names)
        entries = {entry.name: entry for entry in found if entry is not None}
        if current.entries and not entries:
            return replace(current, failure="the store is empty: its volume may have gone")
        self._absences = {name: self._absences.get(name, 0) + 1 for name in current.entries.keys() - entries.keys()}
        entries |= {name: current.entries[name] for name, scans in self._absences.items() if scans < _SCANS_TO_DROP}
        self._loads = {
            (name, version): load
            for (name, version), load in self._loads.items()
            if _in_use(entries.get(name), version)
        }
        self._records = {name: record for name, record in self._records.items() if name in entries}
        try:
            record = read_record(self._store, current.default)
        except LoadError as error:
            return Catalog(entries, current.default, str(error))
        if record is None:
            return Catalog(entries, self._implied_default(entries))
        if record.default != current.default:
            # It may have gone live since its folder was read above, and must answer as soon as it is the default.
            with suppress(InputError):  # A record that was edited by hand may hold any name.
                if entry := self._entry(entries.get(record.default) or ModelEntry(record.default)):
                    entries[entry.name] = entry
        return Catalog(entries, record.default)

    def _implied_default(self, entries: dict[str, ModelEntry]) -> str | None:
        """Return the default of a store that records none. That reads manifests, so it is kept until a change."""
        if entries != self._implied.entries:
            names = [
                name for name, entry in entries.items() if not entry.deployment or entry.deployment.live is not None
            ]
            self._implied = Catalog(entries, self._store.implied_default(names))
        return self._implied.default

    def _entry(self, old: ModelEntry) -> ModelEntry | None:
        """Return a model's next entry: None if it has no version, unless one is loaded and only its folder is gone."""
        try:
            entry = self._read_entry(old)
        except (LoadError, BucketError) as error:
            return replace(old, failures=old.failures | {None: str(error)})
        except OSError as error:
            return replace(old, failures=old.failures | {None: f"its folder cannot be read: {error.strerror}"})
        return old if entry == old else entry  # The registry tells a changed entry by its identity.

    def _read_entry(self, old: ModelEntry) -> ModelEntry | None:
        name = old.name
        store = self._store
        # In this order: a command records a refusal before it adds the version that it refused.
        versions = store.versions(name)
        if not versions and (old.live is None or not store.has_remains(name)):
            return None
        deployment = self._deployment(name)
        if deployment is None and old.deployment is not None:
            raise LoadError(f"{DEPLOYMENT} has gone")
        failures: dict[int | None, str] = {}
        live = None
        for version in live_candidates(store, name, deployment, old.live.model.version if old.live else None):
            live = self._obtain(name, version, failures)
            if live is not None:
                break
        comparison = None
        if deployment and live:
            comparison = self._comparison(old, deployment, live, failures)
        reports = old.reports
        if versions != old.versions:
            with_report = store.files.folders_with(name, REPORT)
            reports = [version for version in versions if str(version) in with_report]
        return ModelEntry(name, versions, deployment, live, comparison, failures, reports, store.other_folders(name))

    def _comparison(
        self, old: ModelEntry, deployment: Deployment, live: Batcher, failures: dict[int | None, str]
    ) -> Comparison | None:
        """Return the model's canary or shadow, or add to `failures` why it cannot run."""
        version = deployment.canary_or_shadow
        if version is None:
            return None
        batcher = self._obtain(old.name, version, failures)
        if batcher is None:
            return None
        percent = deployment.canary.percent if deployment.canary else None
        running = old.comparison
        if running and running.batcher is batcher and running.live is live.model and running.percent == percent:
            return running
        if differences := changes(live.model.manifest, batcher.model.manifest):
            failures[version] = f"it cannot be tried beside version {live.model.version}: {differences[0]}"
            return None
        return Comparison(batcher, live.model, percent)

    def _deployment(self, name: str) -> Deployment | None:
        stamp = self._store.files.stamp(key_of(name, DEPLOYMENT))
        if stamp is None and not self._store.files.exists(key_of(name, DEPLOYMENT)):
            return None
        if stamp is None or name not in self._records or self._records[name].stamp != stamp:
            self._records[name] = _CachedDeployment(stamp, self._store.deployment(name))
        return self._records[name].deployment

    def _obtain(self, name: str, version: int, failures: dict[int | None, str]) -> Batcher | None:
        """Return a version's batcher, loading it if its files have changed. A failure is added to `failures`."""
        files = self._store.files
        graph = self._store.graph_key(name, version)
        stamps = _VersionStamps(files.stamp(graph), files.stamp(key_of(name, version, MANIFEST)))
        now = time.monotonic()
        load = self._loads.get((name, version))
        last_good = load.batcher if load else None
        if load is None or load.stamps != stamps or (load.failure and now - load.time > RETRY_SECONDS):
            try:
                if not files.exists(key_of(name, version)):
                    raise LoadError(f"its folder, {name}/{version}, is missing: it was renamed or removed")
                if last_good and last_good.model.manifest.checksum and stamps.manifest is None:
                    raise LoadError(f"{MANIFEST} has gone")
                load = _Load(stamps, self.load(name, version), None, now)
            except LoadError as error:
                load = _Load(stamps, last_good, str(error), now)
            self._loads[name, version] = load
        if load.failure:
            failures[version] = load.failure
        return load.batcher


def _in_use(entry: ModelEntry | None, version: int) -> bool:
    if entry is None:
        return False
    if entry.live and entry.live.model.version == version:
        return True
    if entry.comparison and entry.comparison.batcher.model.version == version:
        return True
    return version in entry.failures


def _log_changes(before: Catalog, after: Catalog) -> None:
    if after.failure != before.failure:
        if after.failure:
            logger.error(after.failure)
        else:
            logger.info("the store can be read again")
    for name, cause in after.unserved.items() - before.unserved.items():
        logger.warning("the folder %s is not served: %s", show(name), cause)
    for name in before.entries.keys() - after.entries.keys():
        logger.info("model %s has left the store, and is no longer served", show(name))
    for name, entry in after.entries.items():
        old = before.entries.get(name) or ModelEntry(name)
        for version, cause in entry.failures.items() - old.failures.items():
            if version is None:
                logger.error("model %s: %s", show(name), cause)
            else:
                logger.error("model %s version %d: %s", show(name), version, cause)
        if entry.live and (entry.live is not old.live or entry.failures.keys() != old.failures.keys()):
            _log_live(entry.live.model, entry.deployment)


def _log_live(model: Model, deployment: Deployment | None) -> None:
    placement = model.placement
    message = f"model {show(model.name)} serves version {model.version} on {placement.device}"
    if placement.gpu is not None and not placement.required:
        message += f" from {placement.crossover_rows:,} rows a pass"
    if deployment and deployment.live not in (None, model.version):
        message += f", the last good one, in place of version {deployment.live}"
    logger.info(message)
