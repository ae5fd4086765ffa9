"""Says whether recent rows are worse than training promised, by more than luck."""

import math
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import plural, show_all
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Estimate, Task
from denserve_training.data.clocks import DAY_SECONDS
from denserve_training.evaluation.intervals import skill_of
from denserve_training.evaluation.scores import baseline_losses, row_losses
from denserve_training.outcomes.labelled import Labelled
from denserve_training.outcomes.state import Promise
from denserve_training.release.gate import MIN_ROWS

_SHORTEST_ROWS = 100
_LONGEST_SECONDS = 28 * DAY_SECONDS
_MIN_LONGEST_ROWS = 1000
_MIN_RARER_ROWS = 10
# Several stretches are tried every night, so luck gets more room than in a single test.
_STANDARD_ERRORS = 3
_RECOVERED_STANDARD_ERRORS = 2
# A fall this small is no cause for alarm, however many rows show it: of the promised skill, and of the baseline's loss.
_SLIGHT_SHARE = 0.1
_SLIGHT_SKILL = 0.01


class Health(NamedTuple):
    degraded: bool
    reason: str
    rows: Labelled | None = None  # Those that the verdict rests on.


class _Stretch(NamedTuple):
    """The latest rows, up to some count. Skill is the share of the baseline's loss that is saved."""

    rows: Labelled
    skill: Estimate
    promised: Estimate

    @property
    def shortfall(self) -> float:
        return self.promised.value - self.skill.value

    @property
    def falls_short(self) -> bool:
        luck = _STANDARD_ERRORS * math.hypot(self.skill.error, self.promised.error)
        return self.shortfall > luck + _SLIGHT_SKILL + _SLIGHT_SHARE * max(0, self.promised.value)

    def health(self, degraded: bool) -> Health:
        versions = np.unique(self.rows.versions).tolist()
        did = f"saves {self.skill.value:.0%} of the baseline's loss"
        if self.skill.value < 0:
            did = f"has {1 - self.skill.value:.2f} times the baseline's loss"
        text = (
            f"on the latest {plural(len(self.rows), 'labelled row')}, from version {show_all(versions[::-1], 4)}, "
            f"it {did}, where training promised to save {self.promised.value:.0%}"
        )
        return Health(degraded, text, self.rows)


def judge_health(rows: Labelled, task: Task, promises: dict[int, Promise]) -> Health:
    """Try the latest rows, then twice as many, and so on. Each is held to the promise of the version that answered."""
    promises = {version: each for version, each in promises.items() if each.was_live and each.skill is not None}
    if not promises:
        return Health(False, "no version that was live was trained here, so there is no promise to hold it to")
    rows = rows[np.isin(rows.versions, list(promises))]
    shorter = None
    for count in _counts(rows):
        latest = rows[-count:]
        if task != "regression" and count - np.bincount(latest.labels.astype(np.int64)).max() < _MIN_RARER_ROWS:
            continue
        stretch = _measure(latest, task, promises)
        if stretch.falls_short:
            gain = stretch.shortfall - shorter.shortfall if shorter else 0
            if shorter and gain > _RECOVERED_STANDARD_ERRORS * shorter.skill.error:
                return shorter.health(False)
            return stretch.health(True)
        shorter = stretch
    if shorter is None:
        needed = f"{MIN_ROWS}" if task == "regression" else f"{MIN_ROWS}, with {_MIN_RARER_ROWS} of a rarer class"
        return Health(False, f"it cannot be told from {plural(len(rows), 'labelled row')}: that needs {needed}")
    return shorter.health(False)


def _counts(rows: Labelled) -> list[int]:
    if len(rows) < MIN_ROWS:
        return []
    lately = int(np.count_nonzero(rows.served > rows.served[-1] - _LONGEST_SECONDS))
    longest = min(len(rows), max(lately, _MIN_LONGEST_ROWS))
    counts = []
    count = rows.recent_count(_SHORTEST_ROWS)
    while count < longest:
        counts.append(count)
        count *= 2
    return [*counts, longest]


def _measure(rows: Labelled, task: Task, promises: dict[int, Promise]) -> _Stretch:
    baseline = np.empty(len(rows))
    promised: Array = np.empty((len(rows), 2))
    for version in np.unique(rows.versions).tolist():
        promise = promises[version]
        assert promise.prior is not None and promise.skill is not None
        own = rows.versions == version
        baseline[own] = baseline_losses(task, promise.prior, rows.labels[own])
        promised[own] = promise.skill.value, promise.skill.error
    weights = rows.known_weights
    skill = skill_of(weights * row_losses(task, rows.values, rows.labels), weights * baseline, rows.clusters)
    value, error = np.average(promised, axis=0, weights=weights)
    return _Stretch(rows, skill, Estimate(value=value, error=error))
