"""Things about a table or a model that a person should hear before they trust it."""

import numpy as np

from denserve_serving.errors import plural, show, show_all
from denserve_serving.store.manifest import Task
from denserve_training.data import holdout
from denserve_training.data.binned import bin_column, centred_targets, explained_share
from denserve_training.data.columns import is_named_as_id
from denserve_training.data.dataset import MAX_CATEGORIES, Dataset
from denserve_training.data.table import Table
from denserve_training.evaluation.intervals import is_clearly_positive
from denserve_training.evaluation.losses import Losses
from denserve_training.evaluation.scores import loss_name

GIVEAWAY_STRENGTH = 0.9
_MIN_STRENGTH_ROWS = 40
_MAX_STRENGTH_ROWS = 50_000
_MAX_STRENGTH_CELLS = 5_000_000
_MAX_LEAKS_SHOWN = 3
_RARE_ROWS = 5
_FEW_HELD_OUT = 30
_OVERFIT_SHARE = 0.2
_MANY_IDS = 20


def feature_strengths(data: Dataset) -> list[float]:
    """Return the share of the target's variance that each feature explains alone, in rows of other groups."""
    count = min(_MAX_STRENGTH_ROWS, _MAX_STRENGTH_CELLS // len(data.features))
    sample = slice(None, None, len(data.rows) // count + 1)
    strengths = [0.0] * len(data.features)
    if len(data.rows) < _MIN_STRENGTH_ROWS:
        return strengths
    targets = centred_targets(data.labels[sample], data.classes is not None)
    halves = data.groups[sample] % 2 == 0
    if data.rule.rule != holdout.BY_ID:
        halves = np.arange(len(targets)) % 2 == 0
    for index, feature in enumerate(data.features):
        is_clock = data.rule.time is not None and feature.name == data.rule.time.column
        if index not in data.unused and not is_clock:
            bins = bin_column(data.rows[sample, index], feature.kind == "category")
            strengths[index] = round(explained_share(bins, targets, halves), 3)
    return strengths


def about_data(table: Table, data: Dataset, strengths: list[float]) -> list[str]:
    """Warn of wild labels, leaks, rare classes, and held-out rows that say little."""
    notes = list(table.warnings)
    if table.target.wild is not None:
        notes.append(f"Left out {table.target.wild}. If they are right, give --keep-wild-labels.")
    pairs = zip(data.features, strengths, strict=True)
    leaks = [(feature.name, share) for feature, share in pairs if share > GIVEAWAY_STRENGTH]
    if len(data.features) > 1:
        for name, share in leaks[:_MAX_LEAKS_SHOWN]:
            notes.append(
                f"Column {show(name)} alone predicts the target suspiciously well ({share:.0%} of its variance). "
                "If it is not known before the outcome, leave it out with --drop."
            )
    for index, feature in enumerate(data.features):
        if len(feature.categories or ()) == MAX_CATEGORIES:
            notes.append(f"Only the {MAX_CATEGORIES:,} commonest values of {show(feature.name)} are learned.")
        is_learned = index not in data.unused and feature.name not in table.spec.types
        if is_learned and is_named_as_id(feature.name) and len(feature.categories or ()) >= _MANY_IDS:
            notes.append(
                f"Column {show(feature.name)} is learned from, so the scores hold where its values come again. "
                f"If new rows will have new ones, give --id {show(feature.name)}."
            )
    if data.rule.rule == holdout.BY_COPY:
        notes.append(
            "The table has few distinct rows, so copies of each are held out: the scores hold for those rows only."
        )
    if len(data.held_out) < _FEW_HELD_OUT:
        notes.append(f"Only {plural(len(data.held_out), 'row')} held out, so the scores are rough.")
    if data.classes:
        counts = np.bincount(data.labels.astype(np.int64), minlength=len(data.classes))
        if len(rare := np.flatnonzero(counts < _RARE_ROWS)):
            note = f"Fewer than {_RARE_ROWS} rows to learn from for class {show_all(data.classes[at] for at in rare)}"
            if len(rows := data.order[np.isin(data.labels, rare)]):
                note += f", first in row {rows.min() + 1}"
            notes.append(f"{note}.")
    return notes


def about_losses(task: Task, held_out: Losses, learned_loss: float) -> list[str]:
    """Warn of a model that is no better than the baseline, or that does far better on rows that it learned from."""
    loss = held_out.own.mean()
    notes = []
    if not is_clearly_positive(held_out.skill):
        figures = held_out.describe(task)
        notes.append(f"The model fails to beat the trivial baseline by more than luck could: held-out {figures}.")
    if loss - learned_loss > _OVERFIT_SHARE * held_out.baseline.mean():
        name = loss_name(task)
        notes.append(f"The model overfits: {name} is {learned_loss:.4g} on its own rows, and {loss:.4g} held out.")
    return notes
