"""The fit of one default network to some of a table's rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import DenserveError
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import RegressionLoss
from denserve_training.data.binned import additive_errors, bin_column
from denserve_training.data.dataset import Dataset
from denserve_training.fitting.ensemble import steps
from denserve_training.fitting.ensemble.linear import fit_linear
from denserve_training.fitting.ensemble.rules import USUAL_ROWS, Rule, make_rules, make_wiring, starting_weights
from denserve_training.fitting.ensemble.schedule import WATCH_FOLDS, make_schedule
from denserve_training.fitting.ensemble.steps import Problem, Rows, State
from denserve_training.fitting.ensemble.targets import make_head, make_targets
from denserve_training.network.ensemble import target_statistics
from denserve_training.network.ensemble.encoding import Encoding, fit_encoding
from denserve_training.network.ensemble.layers import MEMBERS, Inputs, Weights
from denserve_training.network.ensemble.model import Ensemble, KerasEnsemble, prepare
from denserve_training.network.ensemble.ramps import fit_ramps
from denserve_training.network.ensemble.target_statistics import Sample, choose_statistics, fill_statistics
from denserve_training.network.inputs import input_columns
from denserve_training.spec import Spec

_COIN_DEVIATION = 0.5
# What a row costs a step: a fixed part, and so much for each of a member's inputs and for each knot.
_ROW_COST = 200
_INPUT_COST = 1.7
_KNOT_COST = 1 / 8
_FIRST_ERRORS = 0.01  # The running sums start as if this share of the baseline's had been seen.
_TOTAL_SAMPLE_ROWS = 100_000
_ADDITIVE_BINS = 16
_MIXED_SHARE = 0.1


class Assignment(NamedTuple):
    rows: Array  # Indices of the rows to learn from.
    loss: RegressionLoss | None
    source: Ensemble | None  # The network to start from.


class Run:
    """Make and use it inside `float32_on_cpu`. The same arguments always give the same fit."""

    def __init__(self, data: Dataset, table: Array, spec: Spec, task: Assignment, random: np.random.Generator) -> None:
        """`table` holds the dataset's rows as the graph takes them."""
        rows = task.rows
        source = task.source
        weights = data.weights[rows] / data.weights[rows].mean()
        groups = _independent_groups(data, rows)
        group_weights = np.bincount(groups, weights)
        size = float(group_weights.sum() ** 2 / np.square(group_weights).sum()) / USUAL_ROWS

        def deal(folds: int) -> Array:
            return np.asarray((random.permutation(len(group_weights)) % folds)[groups])

        head = source.head if source else make_head(data, rows, task.loss, spec)
        targets = make_targets(head, data.labels[rows], weights, len(data.classes or ()), size)
        columns = input_columns(data.features, spec.absolute_time, data.unused)
        encoding = source.encoding if source else fit_encoding(table, rows, columns)
        unexplained = _unexplained(encoding, table, rows, targets.table[:, head.encoded_targets][targets.indices])
        sample = Sample(encoding.values(table, rows), unexplained, weights, deal(target_statistics.FOLDS))
        statistics, blocks = fill_statistics(
            source.statistics if source else choose_statistics(encoding, sample), sample
        )
        inputs = prepare(encoding, table, rows, sample.values, blocks)
        if source is None:
            wiring = make_wiring(inputs)
            ramps = fit_ramps(inputs.numbers, MEMBERS, size, head.is_log_scale, random)
            start = starting_weights(encoding, wiring, inputs, targets.bias, random)
            source = Ensemble(encoding, statistics, ramps, wiring, start, head)
        self._start = replace(source, statistics=statistics)
        inputs = inputs._replace(plain=inputs.plain - source.wiring.plain_means)

        deviation = float(targets.variances.mean() ** 0.5) if data.classes else _COIN_DEVIATION
        rules = make_rules(encoding, source.wiring, inputs, size, deviation, spec.freeze and task.source is not None)
        row_cost = _ROW_COST + _INPUT_COST * len(source.wiring.owners) + _KNOT_COST * source.ramps.starts.size
        schedule = make_schedule(spec, len(rows), size, row_cost * (len(data.folds) + 1), random)
        self.steps, batch_size = schedule.batches.shape
        self.epochs_per_step = batch_size / len(rows)
        self.watched_steps = int(schedule.watched_steps)
        problem = Problem(
            rows=Rows(
                inputs=inputs,
                target_table=targets.table,
                target_indices=targets.indices,
                target_mean=targets.mean,
                smoothing=np.array(targets.smoothing),
                weights=weights / batch_size,
                folds=deal(WATCH_FOLDS),
            ),
            schedule=schedule,
            ramps=source.ramps,
            owners=source.wiring.owners,
            shapes=Weights(*(np.array(array.shape) for array in source.weights)),
            rule=Rule(*(_flatten(settings, source.weights) for settings in zip(*rules, strict=True))),
        )
        self._problem = steps.as_tensors(steps.PROBLEM, problem)
        self._sample = Inputs(*(block[:_TOTAL_SAMPLE_ROWS].copy() for block in inputs))
        self._sample_weights = weights[:_TOTAL_SAMPLE_ROWS]
        self._targets = targets

        vector = _flatten(source.weights, source.weights)
        is_watched = self.watched_steps > 0
        errors = _FIRST_ERRORS * targets.variances.sum() * np.array([is_watched, is_watched, 1])
        self.first_state = State(vector, np.zeros_like(vector), np.zeros_like(vector), errors, np.array(0))

    def advance(self, state: State, count: int) -> State:
        """Take up to `count` more steps. A state is of plain arrays."""
        end = min(self.steps, int(state.step) + count)
        tensors = steps.take_steps(self._start.head.objective, self._problem, steps.as_tensors(steps.STATE, state), end)
        state = State(*(np.asarray(tensor.numpy()) for tensor in tensors))
        if not np.isfinite(state.weights).all():
            raise DenserveError("training diverged: its weights are not finite. Try a lower learning_rate")
        return state

    def result(self, state: State) -> Ensemble:
        shapes = [array.shape for array in self._start.weights]
        pieces = np.split(state.weights.astype(np.float32), np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        fitted = replace(self._start, weights=Weights(*map(np.reshape, pieces, shapes, strict=True)))
        head = fitted.head
        target_mean = float(self._targets.mean[0])
        if not head.is_log_scale or not target_mean:
            return fitted
        # A mean of the members' logarithms falls short of their mean, and Tweedie's loss does not keep the total.
        answers = head._replace(scale=1).answers(KerasEnsemble.of(fitted).outputs_for(self._sample))
        shortfall = target_mean / float(np.average(answers[:, 0], weights=self._sample_weights))
        return replace(fitted, head=head._replace(scale=head.scale * shortfall))

    def linear_model(self, network: Ensemble) -> Ensemble | None:
        """Fit a linear model to the same rows, unless they are too many."""
        if len(self._targets.indices) > _TOTAL_SAMPLE_ROWS:
            return None
        return fit_linear(network, self._sample, self._targets, self._sample_weights)


def _independent_groups(data: Dataset, rows: Array) -> Array:
    """Number the rows so that an entity's, or a row's copies, count as one.

    Where a few combinations of values come again and again with different labels, each time is new evidence.
    """
    _, first, groups = np.unique(data.groups[rows], return_index=True, return_inverse=True)
    if not data.rows_repeat:
        return groups
    labels = data.labels[rows]
    mixed_groups = np.unique(groups[labels != labels[first][groups]])
    if len(mixed_groups) > _MIXED_SHARE * len(first):
        return np.arange(len(rows))
    return groups


def _unexplained(encoding: Encoding, table: Array, rows: Array, targets: Array) -> Array:
    """Take the other columns' additive effects out of the targets. A rare value's mean would be mostly their luck."""
    if not encoding.has_many_values.any():
        return targets
    others = [*encoding.numbers, *encoding.switches, *encoding.categories[~encoding.has_many_values]]
    bins = [bin_column(table[rows, column], column in encoding.categories, _ADDITIVE_BINS) for column in others]
    return additive_errors(bins, targets - targets.mean(axis=0))


def _flatten(arrays: tuple[Array | float, ...], like: Weights) -> Array:
    pairs = zip(arrays, like, strict=True)
    return np.concatenate([np.broadcast_to(array, weight.shape).ravel() for array, weight in pairs])
