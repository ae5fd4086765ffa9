"""Checks tonight's features against the live version's record of its own: for breakage, and for leaks of the label."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import show
from denserve_serving.inference import bins
from denserve_serving.store.manifest import Feature, Manifest, Training
from denserve_training.data.dataset import Dataset, encode_table
from denserve_training.data.holdout import has_same_clock
from denserve_training.data.table import Table
from denserve_training.evaluation.diagnostics import GIVEAWAY_STRENGTH
from denserve_training.release.gate import promised_skill
from denserve_training.release.verdict import Check

# Data looks broken when a feature's scale, median or share of missing values moves by this much.
_SCALE_JUMP = 5
_ROUGH_SCALE_JUMP = 20
_SHIFT_SPREADS = 10
_MISSING_JUMP = 0.2
_MAX_SHOWN = 5
# A leak starts, or ends, when the share of the target that a column explains alone moves by this much.
_STRENGTH_JUMP = 0.1
# A rare class's leak explains little of the variance, unless its value is otherwise rare too. It grows this many times.
_STRENGTH_FACTOR = 3
_MIN_STRENGTH = 0.005
_RARE_SHARE = 0.1
_MIN_RARE_ROWS = 20
_COLLAPSED_SHARE = 0.95
_SKILL_JUMP = 0.03
_STANDARD_ERRORS = 2
# A column's values have moved when their stability index is over this, and this many times what chance gives.
_MIN_PSI = 0.01
_CHANCE_FACTOR = 3
_SAMPLE_CELLS = 2_000_000


class Records(NamedTuple):
    """What training recorded for the live version and for the new one, which have the same features."""

    live: Manifest
    before: Training
    new: Manifest
    after: Training


def broken_data(records: Records, table: Table, repaired: Collection[int]) -> list[Check]:
    """Object to training data that differs so much from the live version's that it looks broken."""
    before = records.before
    after = records.after
    pairs = enumerate(zip(records.live.features, records.new.features, strict=True))
    jumps = [_jump(old, new) for index, (old, new) in pairs if index not in repaired]
    found = [text for text in jumps if text is not None][:_MAX_SHOWN]
    is_windowed = table.served is not None or after.spec.get("window") != before.spec.get("window")
    if after.rows < before.rows / 2 and not is_windowed:
        found.append(f"it has {after.rows:,} rows, under half of the live version's {before.rows:,}")
    then = before.holdout.time
    now = after.holdout.time
    if then and now and has_same_clock(before.holdout, after.holdout) and now.last <= then.cutoff:
        clock = table.clocks[now.column]
        found.append(f"it ends at {clock.show(now.last)}, and the live version's ran to {clock.show(then.last)}")
    return [Check("data", False, f"the data looks broken: {text}") for text in found]


def moved_features(records: Records, table: Table, data: Dataset) -> set[int]:
    """Return the features whose values are spread otherwise than they were for the live version."""
    features = records.live.features
    if not records.before.distributions:
        return set(range(len(features)))
    rows = encode_table(table, features, data.order[: _SAMPLE_CELLS // len(features)])
    moved = set()
    for index, (values, trained) in enumerate(zip(rows.T, records.before.distributions, strict=False)):
        psi, chance = bins.stability(trained, bins.sort_into(trained, values))
        if psi > _MIN_PSI + _CHANCE_FACTOR * chance:
            moved.add(index)
    return moved


def collapsed_features(data: Dataset) -> set[int]:
    """Return the features in which nearly all rows of a rare class have one value. Too few rows move to show that."""
    if data.task != "binary":
        return set()
    is_rare = data.labels == (data.labels.mean() < 0.5)
    if is_rare.mean() > _RARE_SHARE or is_rare.sum() < _MIN_RARE_ROWS:
        return set()
    rows = data.rows[np.flatnonzero(is_rare)[: _SAMPLE_CELLS // len(data.features)]]
    commonest = [np.unique(values, return_counts=True)[1].max() for values in rows.T]
    return {index for index, count in enumerate(commonest) if count >= _COLLAPSED_SHARE * len(rows)}


def new_leaks(
    records: Records, moved: Collection[int], collapsed: Collection[int], live_still_fits: bool
) -> list[Check]:
    """Object to each column that has started to give the label away.

    A column also grows stronger when the world changes. Its values then stay as they were, and the live version fails.
    """
    if records.after.strengths is None:
        return []
    is_too_good = _skill_rose(records.before, records.after)
    is_recorded = records.before.strengths is not None
    checks = []
    for index, (then, now) in enumerate(zip(_strengths(records.live), records.after.strengths, strict=True)):
        if index in collapsed and is_too_good and now > _STRENGTH_FACTOR * max(then, _MIN_STRENGTH):
            is_leak = True
        elif now - then < _STRENGTH_JUMP:
            continue
        elif index in moved:
            is_leak = is_too_good or now > GIVEAWAY_STRENGTH
        else:
            is_leak = is_recorded and live_still_fits and now > GIVEAWAY_STRENGTH
        if is_leak:
            text = (
                f"column {show(records.new.features[index].name)} has started to give the label away: alone, it "
                f"explains {now:.0%} of the target, and it explained {'' if is_recorded else 'at most '}{then:.0%}. "
                "See whether it is now filled in, or changed, after the outcome"
            )
            checks.append(Check("leak", False, text, {"strength": now, "live_strength": then}))
    return checks[:_MAX_SHOWN]


def repaired_leaks(records: Records, moved: Collection[int], earlier: Sequence[Manifest]) -> list[int]:
    """Return the features that gave the label away to the live version, and have stopped.

    Such a feature was nearly enough alone, or far stronger than for a version that was live `earlier`.
    """
    if records.after.strengths is None or not _skill_rose(records.after, records.before):
        return []
    usual = [_strengths(manifest) for manifest in earlier]
    repaired = []
    for index, (then, now) in enumerate(zip(_strengths(records.live), records.after.strengths, strict=True)):
        was_leak = then > GIVEAWAY_STRENGTH or any(then - strengths[index] >= _STRENGTH_JUMP for strengths in usual)
        is_lost = _is_lost(records.live.features[index], records.new.features[index])
        if was_leak and then - now >= _STRENGTH_JUMP and index in moved and not is_lost:
            repaired.append(index)
    return repaired


def _strengths(manifest: Manifest) -> list[float]:
    """Return each feature's strength. Format 1 records none, but none was much stronger than the whole model."""
    training = manifest.training
    if training is None:
        return [1.0] * len(manifest.features)
    if training.strengths is None:
        return [max(0.0, promised_skill(training).value)] * len(manifest.features)
    return training.strengths


def _skill_rose(first: Training, second: Training) -> bool:
    one = promised_skill(first)
    other = promised_skill(second)
    return other.value - one.value > _SKILL_JUMP + _STANDARD_ERRORS * math.hypot(one.error, other.error)


def _is_lost(old: Feature, new: Feature) -> bool:
    """Whether a column has become constant, or has lost many of its values."""
    if old.summary is None or new.summary is None:
        return False
    return not new.summary.deviation or new.summary.missing - old.summary.missing > _MISSING_JUMP


def _jump(old: Feature, new: Feature) -> str | None:
    before = old.summary
    after = new.summary
    name = show(new.name)
    if before is None or after is None:
        return None
    if after.missing - before.missing > _MISSING_JUMP:
        return f"the share of missing values in {name} went from {before.missing:.0%} to {after.missing:.0%}"
    if new.kind != "number" or not before.deviation:
        return None
    if before.spread and after.spread:
        if abs(after.typical - before.typical) > _SHIFT_SPREADS * before.spread:
            return f"the median of {name} went from {before.typical:.4g} to {after.typical:.4g}"
        return _scale_jump(name, before.spread, after.spread, _SCALE_JUMP)
    if before.spread or after.deviation:
        return _scale_jump(name, before.deviation, after.deviation, _ROUGH_SCALE_JUMP)
    return None


def _scale_jump(name: str, before: float, after: float, factor: float) -> str | None:
    if before / factor < after < before * factor:
        return None
    return f"the scale of {name} went from {before:.4g} to {after:.4g}"
