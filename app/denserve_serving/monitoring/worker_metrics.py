"""Gathers this worker's samples, and shares them with the other workers through a private temporary folder."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path

import orjson

from denserve_serving.inference.model import Model
from denserve_serving.monitoring.counters import Counters, Samples, Series
from denserve_serving.monitoring.drift import DriftMonitor, DriftReport, distributions
from denserve_serving.scheduling.catalog import ModelEntry
from denserve_serving.scheduling.comparison import Comparison, ComparisonTotals
from denserve_serving.scheduling.observers import Observers
from denserve_serving.scheduling.registry import Registry

logger = logging.getLogger("denserve")

# Across workers, these take the greatest value, and all others add up.
_GREATEST = {"live_version", "crossover_rows", "load_failures", "store_failure", "comparison_max_difference"}


class WorkerMetrics:
    """It belongs to the event loop's thread. A dead worker's counts stay, so that none goes down, but its gauges go."""

    def __init__(
        self,
        folder: Path | None,
        registry: Registry,
        observers: Observers,
        counters: Counters,
        drift: DriftMonitor | None,
        other_gauges: Callable[[], Samples],
    ) -> None:
        self._folder = folder
        self._registry = registry
        self._observers = observers
        self._counters = counters
        self._drift = drift
        self._other_gauges = other_gauges
        self._file_name = f"{worker_name()}.json"
        self._written = b""
        self._failing = False

    def flush(self) -> None:
        """Add up what is pending, and share the samples and the drift windows with the other workers."""
        self._observers.flush()
        self._share(self._counters.samples(), self._gauges())
        if self._drift:
            self._drift.flush(self._live_models())

    def read(self) -> Samples:
        """Return the samples of all workers together."""
        self._observers.flush()  # So that a caller who has its answer finds it counted.
        counts = self._counters.samples()
        gauges = self._gauges()
        self._share(counts, gauges)  # So that no later reader sees an older count of this worker's.
        total: Samples = defaultdict(float)
        for samples in (counts, gauges, *self._read_other_workers()):
            for series, value in samples.items():
                if series[0] in _GREATEST:
                    total[series] = max(total[series], value)
                else:
                    total[series] += value
        return total

    def read_for_scrape(self) -> Samples:
        """Return the samples of all workers, and those that are worked out only when they are asked for."""
        samples = self.read()
        for entry in self._registry.catalog.entries.values():
            samples |= _release_gauges(entry)
            if entry.comparison and (agreement := comparison_totals(entry.comparison, samples).agreement) is not None:
                samples["agreement", entry.name, str(entry.comparison.batcher.model.version)] = agreement
        for model in self._live_models():
            if samples.get(("rows", model.name, str(model.version))) and (report := self.drift_report(model)):
                samples |= _drift_gauges(report)
        return samples

    def drift_report(self, model: Model) -> DriftReport | None:
        """Return a version's drift, or None if drift is off or the version was not trained here."""
        if self._drift is None or not distributions(model):
            return None
        self._observers.flush()
        return self._drift.report(model)

    def _share(self, counts: Samples, gauges: Samples) -> None:
        if self._folder is None:
            return
        data = orjson.dumps([list(counts.items()), list(gauges.items())])
        if data == self._written:
            return
        try:
            partial = self._folder / f"{self._file_name}.partial"
            partial.write_bytes(data)
            partial.replace(self._folder / self._file_name)
        except OSError as error:
            if not self._failing:
                logger.error("this worker cannot share its metrics: %s", error.strerror)
            self._failing = True
        else:
            self._written = data
            self._failing = False

    def _read_other_workers(self) -> list[Samples]:
        if self._folder is None:
            return []
        found = []
        for path in self._folder.glob("*.json"):
            if path.name == self._file_name:
                continue
            with suppress(OSError):
                pairs, gauge_pairs = orjson.loads(path.read_bytes())
                if _is_alive(int(path.name.partition("-")[0])):
                    pairs += gauge_pairs
                found.append({tuple(series): value for series, value in pairs})
        return found

    def _live_models(self) -> set[Model]:
        return {entry.live.model for entry in self._registry.catalog.entries.values() if entry.live}

    def _gauges(self) -> Samples:
        catalog = self._registry.catalog
        gauges: Samples = {
            ("workers",): 1,
            ("ready_workers",): int(not self._registry.not_serving()),
            ("store_failure",): int(catalog.failure is not None),
            **self._other_gauges(),
        }
        for entry in catalog.entries.values():
            gauges |= _model_gauges(entry)
        return gauges


def worker_name() -> str:
    """Make a name that starts with this process's id, and that a later process with the same id will not have."""
    return f"{os.getpid()}-{os.urandom(4).hex()}"


def comparison_totals(comparison: Comparison, samples: Samples) -> ComparisonTotals:
    """Return a comparison's totals over all workers."""
    totals = ComparisonTotals()
    for field in fields(totals):
        setattr(totals, field.name, samples.get(_comparison_series(comparison, field.name), 0))
    return totals


def _comparison_series(comparison: Comparison, total: str) -> Series:
    live = comparison.live
    version = comparison.batcher.model.version
    return f"comparison_{total}", live.name, str(live.version), str(version), str(comparison.percent)


def _model_gauges(entry: ModelEntry) -> Samples:
    name = entry.name
    gauges: Samples = {("load_failures", name): len(entry.failures)}
    if entry.live is None:
        return gauges
    batchers = {"live": entry.live}
    if entry.comparison is not None:
        batchers[entry.comparison.role] = entry.comparison.batcher
        for total, value in asdict(entry.comparison.totals).items():
            gauges[_comparison_series(entry.comparison, total)] = value
    for role, batcher in batchers.items():
        version = str(batcher.model.version)
        placement = batcher.model.placement
        gauges["model_info", name, version, placement.device, role] = 1
        if placement.crossover_rows is not None:
            gauges["crossover_rows", name, version] = placement.crossover_rows
    gauges["live_version", name] = entry.live.model.version
    gauges["queue_rows", name] = sum(batcher.queued_rows() for batcher in batchers.values())
    return gauges


def _release_gauges(entry: ModelEntry) -> Samples:
    gauges: Samples = {}
    if entry.live is not None and (created := entry.live.model.manifest.created) is not None:
        age = datetime.now(UTC) - datetime.fromisoformat(created)
        gauges["live_version_age_seconds", entry.name] = age.total_seconds()
    if entry.deployment is not None:
        refusals = entry.deployment.refusals_in_a_row
        gauges["gate_refused", entry.name] = int(refusals > 0)
        gauges["gate_refusals_in_a_row", entry.name] = refusals
    return gauges


def _drift_gauges(report: DriftReport) -> Samples:
    shifts = {("feature", name): shift for name, shift in report.features.items()}
    if report.output is not None:
        shifts["output", ""] = report.output
    gauges: Samples = {("drifted", report.model): sum(shift.drifted for shift in shifts.values())}
    for (of, feature), shift in shifts.items():
        if shift.psi is not None:
            gauges["drift_psi", report.model, of, feature] = shift.psi
    return gauges


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return pid != os.getpid()
