"""Fits a version's networks: one for each fold, to be judged, and then one on every row, to be served.

Early stopping comes first, and only settles how many epochs they all get. So the one that is served is made just as
those that are judged.
"""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from denserve_serving.errors import DenserveError
from denserve_serving.runtime.session import Array
from denserve_training.data import holdout
from denserve_training.data.dataset import Dataset
from denserve_training.fitting.checkpoint import Checkpoint, CheckpointFile, checkpoint_key
from denserve_training.fitting.examples import Examples
from denserve_training.fitting.learner import Learner
from denserve_training.fitting.plan import NetworkPlan, Plan, plan_afresh, plan_warm_start
from denserve_training.fitting.warm_start import SourceVersion
from denserve_training.network.layers import Dense
from denserve_training.network.preprocessing import Preprocessing
from denserve_training.network.quiet_keras import float32_on_cpu
from denserve_training.progress import TIME_ONLY, progress_bar
from denserve_training.spec import Spec

_CHECKPOINT_SECONDS = 1.0
# A network whose loss is under this share of the baseline's has not stuck, and needs no restart.
_GOOD_SHARE = 0.1
# Nor has one whose training loss is within this factor of the one that early stopping chose.
_STUCK_FACTOR = 1.2
# A whole schedule's mean learning rate is half that of the first epochs of a longer one.
_REFIT_EPOCHS_FACTOR = 2
_LUCK_FACTOR = 1.5


@dataclass
class History:
    """The fit of one network, as far as it has come."""

    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)  # Once it is done: each layer's weights, then its bias.

    @property
    def best_loss(self) -> float:
        return min(self.validation_losses, default=math.inf)

    @property
    def best_epoch(self) -> int:
        """The epoch with the lowest validation loss, counted from 1."""
        return self.validation_losses.index(self.best_loss) + 1


class Network(NamedTuple):
    preprocessing: Preprocessing
    layers: list[Dense]


@dataclass(frozen=True)
class Fit:
    served: Network
    held_out: list[Network]  # One for each fold.
    histories: list[History]  # Of early stopping.


class _Split(NamedTuple):
    learning: Array
    validation: Array


def fit_networks(
    data: Dataset,
    spec: Spec,
    warm_start: SourceVersion | None,
    checkpoint_file: CheckpointFile | None,
    say: Callable[[str], None],
) -> Fit:
    source_checksum = None
    if warm_start is None:
        plan = plan_afresh(data, spec)
    else:
        plan = plan_warm_start(data, spec, warm_start, say)
        source_checksum = warm_start.manifest.checksum
    settings = [spec.given(), asdict(plan.hyperparameters), plan.served.preprocessing.model_dump(), source_checksum]
    key = checkpoint_key([data.data_hash, data.rule.model_dump(), data.classes, *settings])
    with float32_on_cpu():
        return _Fitter(data, plan, checkpoint_file, key).fit(say)


class _Fitter:
    """Fits one network after another, always in the same order, so that a checkpoint need only list them."""

    def __init__(self, data: Dataset, plan: Plan, checkpoint_file: CheckpointFile | None, key: str) -> None:
        self._data = data
        self._plan = plan
        self._settings = plan.hyperparameters
        self._checkpoint_file = checkpoint_file
        self._checkpoint_key = key
        self._saved_at = time.monotonic()
        # One learner serves them all, since tracing its step takes as long as a small fit.
        self._width = max(network.preprocessing.width for network in (*plan.held_out, plan.served))
        self._learner = Learner(self._settings, data.task, self._width, plan.frozen)
        self._histories: list[History] = []
        self._started = 0

    def fit(self, say: Callable[[str], None]) -> Fit:
        self._resume(say)
        plans = [*self._plan.held_out, self._plan.served]
        networks = []
        with progress_bar("Training", len(plans) + 1, bar_format=TIME_ONLY) as bar:
            stopped = self._stop_early(plans[0])
            bar.update()
            for plan in plans:
                networks.append(self._refit(plan, stopped))
                bar.update()
        return Fit(networks[-1], networks[:-1], stopped)

    def _stop_early(self, plan: NetworkPlan) -> list[History]:
        """Return the history of each member of the ensemble, or of the best of the restarts."""
        settings = self._settings
        if not settings.epochs:
            return []
        examples = Examples(self._data, plan, self._width)
        histories = []
        for index in range(max(settings.ensemble_size, settings.restarts)):
            split = self._validation_split(plan.rows, index % settings.ensemble_size)
            histories.append(self._fit_one(examples, split.learning, settings.epochs, split.validation))
            if settings.restarts > 1 and histories[-1].best_loss < _GOOD_SHARE * examples.baseline_loss:
                break
        if settings.restarts > 1:
            return [min(histories, key=lambda history: history.best_loss)]
        return histories

    def _validation_split(self, rows: Array, member: int) -> _Split:
        """Split places in `rows`: by a fold of their groups, or at a time."""
        data = self._data
        settings = self._settings
        if data.times is not None and data.rule.rule == holdout.BY_TIME:
            times = np.nan_to_num(data.times[rows], nan=-np.inf)
            in_fold = times >= np.quantile(times, 1 - 1 / settings.folds, method="higher")
        else:
            strata = data.labels[rows] * (data.classes is not None)
            in_fold = holdout.deal(data.groups[rows], strata, settings.folds, settings.seed) == member
        if in_fold.all() or not in_fold.any():  # A table with fewer groups of rows than folds can leave a side empty.
            every_row = np.arange(len(rows))
            return _Split(every_row, every_row)
        return _Split(np.flatnonzero(~in_fold), np.flatnonzero(in_fold))

    def _refit(self, plan: NetworkPlan, stopped: list[History]) -> Network:
        """Fit an ensemble to all of a plan's rows, and join it into one network."""
        examples = Examples(self._data, plan, self._width)
        members = [self._refit_member(examples, history) for history in stopped]
        if not members:
            members = [self._fit_one(examples, np.arange(len(plan.rows)), epochs=0)]
        return Network(plan.preprocessing, side_by_side([self._layers(member, plan) for member in members]))

    def _refit_member(self, examples: Examples, stopped: History) -> History:
        settings = self._settings
        # On few validation rows, an early epoch is often the best by luck, so take the last that is about as good.
        gain = max(0, examples.baseline_loss - stopped.best_loss)
        luck = _LUCK_FACTOR * gain / math.sqrt(len(self._plan.held_out[0].rows) / settings.folds)
        last_good = np.flatnonzero(np.array(stopped.validation_losses) <= stopped.best_loss + luck)[-1] + 1
        epochs = min(settings.epochs, _REFIT_EPOCHS_FACTOR * int(last_good))
        good_loss = max(_STUCK_FACTOR * stopped.losses[stopped.best_epoch - 1], _GOOD_SHARE * examples.baseline_loss)
        tries = []
        for _ in range(settings.restarts):
            tries.append(self._fit_one(examples, np.arange(len(examples)), epochs))
            if tries[-1].losses[-1] < good_loss:
                break
        return min(tries, key=lambda history: history.losses[-1])

    def _fit_one(self, examples: Examples, learning: Array, epochs: int, validation: Array | None = None) -> History:
        """Fit the next network, or carry on with it from the checkpoint. With `validation`, it may stop early."""
        settings = self._settings
        index = self._started
        self._started += 1
        steps = math.ceil(len(learning) / settings.batch_size)
        if index == len(self._histories):
            self._histories.append(History())
            random = np.random.default_rng([settings.seed, index])
            self._learner.reset(random, examples.output_bias, examples.restored, steps * epochs)
        history = self._histories[index]
        if history.weights:
            return history

        tensors = None if validation is None else examples.tensors(validation)
        while len(history.losses) < epochs and not self._has_stalled(history):
            order = np.random.default_rng([settings.seed, index, len(history.losses)]).permutation(learning)
            history.losses.append(examples.teach(self._learner, np.resize(order, (steps, settings.batch_size))))
            if tensors is not None:
                history.validation_losses.append(self._learner.loss(*tensors))
            if not np.isfinite([history.losses[-1], *history.validation_losses[-1:]]).all():
                raise DenserveError("training diverged: its loss is not finite. Try a lower learning_rate")
            if time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS:
                self._save()
        history.weights = self._learner.weights()
        return history

    def _has_stalled(self, history: History) -> bool:
        if not history.validation_losses:
            return False
        return len(history.losses) - history.best_epoch >= self._settings.patience

    def _layers(self, history: History, plan: NetworkPlan) -> list[Dense]:
        weights = list(history.weights)
        weights[0] = weights[0][: plan.preprocessing.width]
        shapes = enumerate(self._settings.layers)
        return [Dense(weights[2 * index], weights[2 * index + 1], shape.activation) for index, shape in shapes]

    def _save(self) -> None:
        if self._checkpoint_file is None:
            return
        arrays = {"state": self._learner.state()}
        networks: list[dict[str, Any]] = []
        for index, history in enumerate(self._histories):
            arrays[str(index)] = history.weights
            networks.append({"losses": history.losses, "validation_losses": history.validation_losses})
        self._checkpoint_file.save(self._checkpoint_key, Checkpoint({"networks": networks}, arrays))
        self._saved_at = time.monotonic()

    def _resume(self, say: Callable[[str], None]) -> None:
        if self._checkpoint_file is None:
            return
        checkpoint = self._checkpoint_file.load(self._checkpoint_key)
        if checkpoint is None:
            return
        self._learner.restore(checkpoint.arrays["state"])
        for index, facts in enumerate(checkpoint.facts["networks"]):
            self._histories.append(History(weights=checkpoint.arrays[str(index)], **facts))
        say(f"Resuming from a checkpoint at epoch {len(self._histories[-1].losses)} of network {len(self._histories)}.")


def side_by_side(networks: list[list[Dense]]) -> list[Dense]:
    """Join networks into one whose logits are the mean of theirs. Several networks must have a hidden layer."""
    count = len(networks)
    output_depth = len(networks[0]) - 1
    joined = []
    for depth, layers in enumerate(zip(*networks, strict=True)):
        weights = [layer.weights for layer in layers]
        biases = [layer.bias for layer in layers]
        activation = layers[0].activation
        if depth == output_depth:
            joined.append(Dense(np.vstack(weights) / count, np.mean(biases, axis=0), activation))
        elif depth == 0:  # They all read the same inputs.
            joined.append(Dense(np.block([weights]), np.concatenate(biases), activation))
        else:
            diagonal = [[own * (row == column) for column in range(count)] for row, own in enumerate(weights)]
            joined.append(Dense(np.block(diagonal), np.concatenate(biases), activation))
    return joined
