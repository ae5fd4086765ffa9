"""Chooses which rows to hold out, so that scores on them hold on what comes next."""

import numpy as np

from denserve_serving.errors import InputError, plural, show
from denserve_serving.inference.cells import normalize_text
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Holdout, Task, TimeSplit
from denserve_training.data import holdout
from denserve_training.data.clocks import SERVED, Clock
from denserve_training.data.holdout import RowKeys
from denserve_training.data.table import Table
from denserve_training.data.time_effect import TimeEffect, find_time_effect
from denserve_training.tables.text import Levels

# With so few distinct rows, holding one out hides a whole case from training, so copies are held out instead.
_FEW_DISTINCT = 64
_MANY_COPIES = 3
# One row with this many copies, or one entity with this many rows, would swell whichever side it fell on.
_REPEATED_ROW_SHARE = 0.01
_MIN_REPEATED_ROWS = 20
_LARGE_ENTITY_SHARE = 0.03
_LARGE_ENTITY_MEDIANS = 10
# One fold of a table with fewer groups, or fewer telling rows, than these says too little, so it is cross-validated.
_FEW_GROUPS = 1500
_FEW_TELLING_ROWS = 200
_MAX_CROSS_VALIDATED_ROWS = 10_000
_VERY_FEW_GROUPS = 100  # Cross-validated, however many rows they have.
_MIN_LATEST_ROWS = 100
_MAX_LATEST_SHARE = 1 / 3


def choose_clock(table: Table, keys: RowKeys, rows: Array, earlier: Holdout | None) -> tuple[Clock | None, str]:
    """Return the clock to split by, if any, and the reason. `keys` are the whole table's, and `rows` have labels.

    `earlier` is the split to keep. One in format 1 was made with no look at time, and only a warm start needs it.
    """
    spec = table.spec
    if table.served is not None:
        return table.clocks[SERVED], "since they are the most like what comes next"
    if earlier is not None and earlier.time is not None and earlier.time.column == SERVED:
        earlier = None
    if spec.time is not None:
        return table.clocks[spec.time], "as --time asks"
    if spec.no_time or (spec.id is not None and spec.window is None):
        return None, ""
    if earlier is not None and earlier.time is not None and earlier.time.column in table.clocks:
        return table.clocks[earlier.time.column], "as for the version before"
    effect = find_time_effect(table, keys, rows)
    if spec.window is not None:
        return _window_clock(table, effect), "as --window needs"
    if effect is None:
        return None, _why_not_by_time(table)
    finding = f"neighbours in {show(effect.clock.name)} share their errors (correlation {effect.correlation:.2f})"
    if earlier is not None and (earlier.reason is not None or spec.init_from is not None):
        return None, f"The version before was not split by time, but {finding}: for scores that hold, give --time."
    return effect.clock, f"since time matters: {finding}. --no-time overrules this"


def choose_holdout(table: Table, keys: RowKeys, rows: Array, clock: Clock | None, earlier: Holdout | None) -> Holdout:
    """Return the rule for the table's `rows`, whose `keys` are given. It has no reason yet."""
    columns = [reading.name for reading in table.features]
    if table.served is not None and clock is not None:
        time = TimeSplit(column=SERVED, cutoff=table.served.cutoff, last=np.nanmax(clock.times[rows]))
        return Holdout(rule=holdout.BY_TIME, columns=columns, share=holdout.SHARE, time=time)
    if table.entity is not None:
        rule = Holdout(rule=holdout.BY_ID, columns=[table.entity.name], share=holdout.SHARE)
    elif clock is not None:
        rule = Holdout(rule=holdout.BY_TIME, columns=columns, share=holdout.SHARE)
    elif earlier is not None and _hashes_the_same_features(earlier, columns):
        rule = Holdout(rule=earlier.rule, columns=earlier.columns, share=earlier.share)
    else:
        rule = Holdout(rule=_rule_for_rows(table, keys.features), columns=columns, share=holdout.SHARE)

    rule = rule.model_copy(update={"repeated": _repeated(rule, keys)})
    judged = np.ones(len(rows), bool)
    if clock is not None:
        time = _time_split(clock, clock.times[rows])
        rule = rule.model_copy(update={"time": time})
        judged = clock.times[rows] > time.cutoff
    if rule.rule == holdout.BY_TIME:
        return rule
    groups = len(np.unique(holdout.group_hashes(rule, keys)[judged]))
    is_small = (
        groups < _FEW_GROUPS or _telling_rows(table.target.task, table.target.labels[rows][judged]) < _FEW_TELLING_ROWS
    )
    if groups >= _VERY_FEW_GROUPS and (not is_small or len(rows) > _MAX_CROSS_VALIDATED_ROWS):
        return rule
    if table.spec.init_from is not None and earlier is not None:  # Each fold needs a network to start from.
        return rule.model_copy(update={"folds": earlier.folds})
    return rule.model_copy(update={"folds": holdout.ALL_FOLDS})


def explain_holdout(rule: Holdout, table: Table, time_reason: str) -> str:
    """Say which split this is, and why."""
    sentences = []
    if rule.time is not None:
        cutoff = table.clocks[rule.time.column].show(rule.time.cutoff)
        sentences.append(f"The latest rows by {show(rule.time.column)} are held out, after {cutoff}, {time_reason}.")
    if table.entity is not None and rule.rule == holdout.BY_ID:
        sentences.append(f"Rows with one {show(table.entity.name)} are held out together, {table.entity.reason}.")
        if rule.repeated:
            sentences.append(f"{plural(len(rule.repeated), 'value')} of it had too many rows to hold out.")
    elif rule.time is None:
        sentences.append("Rows are held out at random, by their hash.")
        if rule.repeated:
            sentences.append(f"Copies of {plural(len(rule.repeated), 'much-repeated row')} fall on both sides.")
    if rule.time is None and time_reason:
        sentences.append(time_reason)
    return " ".join(sentences)


def within_window(clock: Clock, rows: Array, seconds: float) -> Array:
    """Return those of `rows` that lie within a window that ends at the latest of them."""
    if not clock.is_date:
        raise InputError(f"--window needs dates, and {show(clock.name)} holds numbers: give it --type COLUMN=date")
    times = clock.times[rows]
    latest = np.max(times[~np.isnan(times)], initial=-np.inf)
    return np.asarray(rows[times > latest - seconds])


def _telling_rows(task: Task, labels: Array) -> float:
    """Return how many rows a score mostly rests on: those of the rarer class, or of a heavy tail."""
    if task == "binary":
        return float(min(labels.sum(), (1 - labels).sum()))
    squares = (labels - labels.mean()) ** 2
    if task == "multiclass" or not squares.any():
        return len(labels)
    return float(squares.sum() ** 2 / (squares**2).sum())


def _window_clock(table: Table, effect: TimeEffect | None) -> Clock:
    if effect is not None:
        return effect.clock
    dates = [clock for clock in table.clocks.values() if clock.is_date]
    if len(dates) != 1:
        raise InputError("--window needs to know when each row happened: name that column with --time")
    return dates[0]


def _why_not_by_time(table: Table) -> str:
    if not table.clocks:
        return ""
    names = " or ".join(map(show, table.clocks))
    return f"Time does not seem to matter: neighbours in {names} do not share their errors."


def _hashes_the_same_features(earlier: Holdout, columns: list[str]) -> bool:
    if earlier.rule not in (holdout.BY_FEATURES, holdout.BY_COPY):
        return False
    return list(map(normalize_text, earlier.columns)) == list(map(normalize_text, columns))


def _rule_for_rows(table: Table, feature_hashes: Array) -> str:
    distinct = len(np.unique(feature_hashes))
    category_counts = [len(reading.data.keys) for reading in table.features if isinstance(reading.data, Levels)]
    # In a table of nothing but codes, one of which tells its rows apart, a row held out whole is a code never learned.
    is_one_code = len(category_counts) == len(table.features) and distinct <= max(category_counts) + 1
    has_copies = len(feature_hashes) >= _MANY_COPIES * distinct
    if has_copies and (distinct <= _FEW_DISTINCT or is_one_code):
        return holdout.BY_COPY
    return holdout.BY_FEATURES


def _repeated(rule: Holdout, keys: RowKeys) -> list[str]:
    if rule.rule not in (holdout.BY_FEATURES, holdout.BY_ID):
        return []
    groups, sizes = np.unique(holdout.group_hashes(rule, keys), return_counts=True)
    limit = max(_MIN_REPEATED_ROWS, _REPEATED_ROW_SHARE * sizes.sum())
    if rule.rule == holdout.BY_ID:
        limit = max(_LARGE_ENTITY_MEDIANS * np.median(sizes), _LARGE_ENTITY_SHARE * sizes.sum())
    return [f"{group:x}" for group in groups[sizes >= limit].tolist()]


def _time_split(clock: Clock, times: Array) -> TimeSplit:
    """Cut between two times, so that about the usual share of the rows comes after."""
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct) < 2:
        raise InputError(f"rows cannot be split by {show(clock.name)}: it needs at least two different times")
    total = counts.sum()
    wanted = max(holdout.SHARE * total, min(_MIN_LATEST_ROWS, _MAX_LATEST_SHARE * total))
    later = total - counts.cumsum()[:-1]
    nearest = np.abs(np.log(later / wanted)).argmin()
    return TimeSplit(column=clock.name, cutoff=distinct[nearest], last=distinct[-1])
