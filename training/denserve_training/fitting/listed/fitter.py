"""Fits listed layers to each fold's rows, and then to every row.

Early stopping comes first, and only settles how many epochs they all get. So the one that is served is made just as
those that are judged.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from denserve_serving.errors import DenserveError, show
from denserve_serving.runtime.session import Array
from denserve_training.data import holdout
from denserve_training.data.dataset import Dataset
from denserve_training.fitting.checkpoint import Checkpoint, Checkpoints
from denserve_training.fitting.fit import Fit, LearningCurve, Network
from denserve_training.fitting.listed.examples import Examples
from denserve_training.fitting.listed.learner import Learner
from denserve_training.fitting.listed.plan import NetworkPlan, Plan, plan_afresh, plan_warm_start
from denserve_training.fitting.warm_start import SourceVersion
from denserve_training.network.export import export
from denserve_training.network.keras_files import keras_bytes, to_keras
from denserve_training.network.layers import Dense
from denserve_training.network.preprocessing import MAX_ONE_HOT, Preprocessing, Preprocessor
from denserve_training.network.quiet_keras import float32_on_cpu
from denserve_training.progress import TIME_ONLY, progress_bar
from denserve_training.spec import Spec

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


class _Split(NamedTuple):
    learning: Array
    validation: Array


def fit_listed(
    data: Dataset, spec: Spec, warm_start: SourceVersion | None, checkpoints: Checkpoints, say: Callable[[str], None]
) -> Fit:
    plan = plan_afresh(data, spec) if warm_start is None else plan_warm_start(data, spec, warm_start, say)
    plans = [*plan.held_out, plan.served]
    networks = []
    with float32_on_cpu(), progress_bar("Training", len(plans) + 1, bar_format=TIME_ONLY) as bar:
        fitter = _Fitter(data, plan, checkpoints, say)
        trial = fitter.stop_early(plans[0])
        bar.update()
        for own in plans:
            networks.append(_network(data, own.preprocessing, fitter.refit(own, trial)))
            bar.update()
    curves = []
    if trial is not None:
        curves.append(LearningCurve([*range(1, len(trial.losses) + 1)], trial.losses, trial.validation_losses))
    loss = plan.hyperparameters.loss
    notes = [
        f"Listed layers see only the {MAX_ONE_HOT} commonest of the {len(feature.categories):,} values of "
        f"{show(feature.name)}, and give the others one answer. The default network learns from them all."
        for feature in data.features
        if feature.categories is not None and len(feature.categories) > MAX_ONE_HOT
    ]
    return Fit(networks[-1], networks[:-1], curves, "loss", loss, loss in ("poisson", "tweedie"), notes)


def _network(data: Dataset, preprocessing: Preprocessing, layers: list[Dense]) -> Network:
    in_keras = to_keras(layers)

    def answer_in_keras(rows: Array) -> Array:
        outputs: Array = in_keras(Preprocessor(preprocessing, data.features)(rows)).numpy().astype(np.float64)
        return outputs * preprocessing.target_scale + preprocessing.target_centre

    return Network(
        graph=export(preprocessing, layers, data.task, data.features),
        keras_file=keras_bytes(in_keras),
        preparation=preprocessing.model_dump(),
        answer_in_keras=answer_in_keras,
        multiply_adds=sum(layer.weights.size for layer in layers),
    )


class _Fitter:
    """Fits one network after another, always in the same order, so that a checkpoint need only list them."""

    def __init__(self, data: Dataset, plan: Plan, checkpoints: Checkpoints, say: Callable[[str], None]) -> None:
        self._data = data
        self._settings = plan.hyperparameters
        self._validation_rows = len(plan.held_out[0].rows) / self._settings.folds
        self._checkpoints = checkpoints
        # One learner serves them all, since tracing its step takes as long as a small fit.
        self._width = max(network.preprocessing.width for network in (*plan.held_out, plan.served))
        self._learner = Learner(self._settings, data.task, self._width, plan.frozen)
        self._started = 0
        self._histories: list[History] = []
        if (checkpoint := checkpoints.load()) is not None:
            self._learner.restore(checkpoint.arrays["state"])
            for index, facts in enumerate(checkpoint.facts["networks"]):
                self._histories.append(History(weights=checkpoint.arrays[str(index)], **facts))
            say("Resuming from a checkpoint.")

    def stop_early(self, plan: NetworkPlan) -> History | None:
        """Return the history of a trial fit: the best of the restarts. With no epochs, there is none."""
        if not self._settings.epochs:
            return None
        examples = Examples(self._data, plan, self._width)
        split = self._validation_split(plan.rows)
        tries = []
        for _ in range(self._settings.restarts):
            tries.append(self._fit_one(examples, split.learning, self._settings.epochs, split.validation))
            if tries[-1].best_loss < _GOOD_SHARE * examples.baseline_loss:
                break
        return min(tries, key=lambda history: history.best_loss)

    def refit(self, plan: NetworkPlan, trial: History | None) -> list[Dense]:
        """Fit a network to all of a plan's rows, for as long as the trial fit showed to be good."""
        examples = Examples(self._data, plan, self._width)
        every_row = np.arange(len(plan.rows))
        if trial is None:
            return self._layers(self._fit_one(examples, every_row, epochs=0), plan)
        # On few validation rows, an early epoch is often the best by luck, so take the last that is about as good.
        luck = _LUCK_FACTOR * max(0, examples.baseline_loss - trial.best_loss) / math.sqrt(self._validation_rows)
        last_good = np.flatnonzero(np.array(trial.validation_losses) <= trial.best_loss + luck)[-1] + 1
        epochs = min(self._settings.epochs, _REFIT_EPOCHS_FACTOR * int(last_good))
        good_loss = max(_STUCK_FACTOR * trial.losses[trial.best_epoch - 1], _GOOD_SHARE * examples.baseline_loss)
        tries = []
        for _ in range(self._settings.restarts):
            tries.append(self._fit_one(examples, every_row, epochs))
            if tries[-1].losses[-1] < good_loss:
                break
        return self._layers(min(tries, key=lambda history: history.losses[-1]), plan)

    def _validation_split(self, rows: Array) -> _Split:
        """Split places in `rows`: by a fold of their groups, or at a time."""
        data = self._data
        settings = self._settings
        if data.times is not None and data.rule.rule == holdout.BY_TIME:
            times = np.nan_to_num(data.times[rows], nan=-np.inf)
            in_fold = times >= np.quantile(times, 1 - 1 / settings.folds, method="higher")
        else:
            strata = data.labels[rows] * (data.classes is not None)
            in_fold = holdout.deal(data.groups[rows], strata, settings.folds, settings.seed) == 0
        if in_fold.all() or not in_fold.any():  # A table with fewer groups of rows than folds can leave a side empty.
            every_row = np.arange(len(rows))
            return _Split(every_row, every_row)
        return _Split(np.flatnonzero(~in_fold), np.flatnonzero(in_fold))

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
            self._checkpoints.save_if_due(self._checkpoint)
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

    def _checkpoint(self) -> Checkpoint:
        arrays = {"state": self._learner.state()}
        networks: list[dict[str, Any]] = []
        for index, history in enumerate(self._histories):
            arrays[str(index)] = history.weights
            networks.append({"losses": history.losses, "validation_losses": history.validation_losses})
        return Checkpoint({"networks": networks}, arrays)
