"""Fits the default network to each fold's rows and to every row, side by side on as many threads as there are CPUs."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np

from denserve_serving.cpus import usable_cpus
from denserve_serving.errors import InputError
from denserve_serving.inference import calendar
from denserve_serving.runtime.session import Array
from denserve_training.data.dataset import Dataset
from denserve_training.fitting.checkpoint import Checkpoint, Checkpoints
from denserve_training.fitting.ensemble.linear import Fitted, mix_by_held_out_rows
from denserve_training.fitting.ensemble.run import Assignment, Run
from denserve_training.fitting.ensemble.steps import State
from denserve_training.fitting.ensemble.targets import choose_loss
from denserve_training.fitting.fit import Fit, LearningCurve, Network
from denserve_training.fitting.warm_start import ENSEMBLE, SourceVersion
from denserve_training.network.ensemble.export import export_ensemble
from denserve_training.network.ensemble.model import Ensemble, KerasEnsemble, read_ensemble
from denserve_training.network.inputs import input_columns
from denserve_training.network.keras_files import keras_bytes
from denserve_training.network.quiet_keras import float32_on_cpu
from denserve_training.progress import TIME_ONLY, progress_bar
from denserve_training.spec import Spec

_MIN_CALLS = 25  # Each is a point on the learning curve.
_MAX_STEPS_PER_CALL = 200
_POLL_SECONDS = 0.1
_MAX_CELLS_AT_ONCE = 100_000_000  # Each thread holds its own copy of the rows.


def fit_ensembles(
    data: Dataset, spec: Spec, warm_start: SourceVersion | None, checkpoints: Checkpoints, say: Callable[[str], None]
) -> Fit:
    table = calendar.with_calendar(data.rows, calendar.date_columns(data.features))
    with float32_on_cpu():
        tasks = _tasks(data, table, spec, warm_start, say)
        fitter = _Fitter(data, table, spec, tasks)
        if (checkpoint := checkpoints.load()) is not None:
            fitter.restore(checkpoint)
            say("Resuming from a checkpoint.")
        served, *by_fold = fitter.fit(checkpoints)
        ensembles = mix_by_held_out_rows(data, table, served, by_fold)
        networks = [_network(data, ensemble) for ensemble in ensembles]
    return Fit(
        served=networks[0],
        held_out=networks[1:],
        curves=fitter.curves[:1],
        curve_label="share of the variance left",
        loss=tasks[0].loss,
        never_negative=ensembles[0].head.never_negative,
    )


def _tasks(
    data: Dataset, table: Array, spec: Spec, source: SourceVersion | None, say: Callable[[str], None]
) -> list[Assignment]:
    """List the network that is served, which takes longest, and then each fold's."""
    every_row = np.arange(len(table))
    if source is None:
        columns = input_columns(data.features, spec.absolute_time, data.unused)
        used = (cells for column, cells in zip(columns, table.T, strict=True) if column.kind != "unused")
        if not any(len(np.unique(cells)) > 1 for cells in used):
            raise InputError("every feature is constant: there is nothing to learn from")
        loss = None
        if data.task == "regression":
            loss = spec.loss or choose_loss(data)
        return [Assignment(every_row, loss, None), *(Assignment(fold.learning, loss, None) for fold in data.folds)]
    say(f"Restored every layer from {source.label}{', and froze the hidden ones' if spec.freeze else ''}.")
    tasks = [Assignment(every_row, source.loss, read_ensemble(source.served.keras_file))]
    blind = source.blind_to(data.rule, say)
    for index, fold in enumerate(data.folds):
        tasks.append(Assignment(fold.learning, source.loss, read_ensemble(blind[index].keras_file) if blind else None))
    return tasks


def _network(data: Dataset, ensemble: Ensemble) -> Network:
    in_keras = KerasEnsemble.of(ensemble)

    def answer_in_keras(rows: Array) -> Array:
        inputs = ensemble.inputs(calendar.with_calendar(rows, calendar.date_columns(data.features)))
        return ensemble.head.answers(in_keras.outputs_for(inputs))

    graph, multiply_adds = export_ensemble(ensemble, data.task, data.features)
    return Network(graph, keras_bytes(in_keras), ENSEMBLE, answer_in_keras, multiply_adds)


class _Fitter:
    """A task's entries in the lists belong to its thread, which only ever replaces them. The caller's thread reads."""

    def __init__(self, data: Dataset, table: Array, spec: Spec, tasks: list[Assignment]) -> None:
        self._data = data
        self._table = table
        self._spec = spec
        self._tasks = tasks
        self._states: list[State | None] = [None] * len(tasks)
        self._done_shares = [0.0] * len(tasks)
        self.curves = [LearningCurve([], [], [])] * len(tasks)
        self._stopping = threading.Event()

    def fit(self, checkpoints: Checkpoints) -> list[Fitted]:
        threads = max(1, min(usable_cpus(), _MAX_CELLS_AT_ONCE // self._table.size))
        count = len(self._tasks)
        with (
            ThreadPoolExecutor(threads, "denserve-fit") as pool,
            progress_bar("Training", count, bar_format=TIME_ONLY) as bar,
        ):
            futures = [pool.submit(self._fit_one, index) for index in range(count)]
            try:
                while True:
                    done, pending = wait(futures, _POLL_SECONDS, FIRST_EXCEPTION)
                    bar.update(sum(self._done_shares) - bar.n)
                    for future in done:
                        future.result()
                    if not pending:
                        return [future.result() for future in futures]
                    checkpoints.save_if_due(self._checkpoint)
            finally:
                self._stopping.set()
                pool.shutdown(cancel_futures=True)

    def restore(self, checkpoint: Checkpoint) -> None:
        for name, arrays in checkpoint.arrays.items():
            self._states[int(name)] = State(*arrays)
        self.curves = [LearningCurve(*curve) for curve in checkpoint.facts["curves"]]

    def _checkpoint(self) -> Checkpoint:
        arrays = {str(index): list(state) for index, state in enumerate(self._states) if state is not None}
        return Checkpoint({"curves": list(self.curves)}, arrays)

    def _fit_one(self, index: int) -> Fitted:
        task = self._tasks[index]
        if task.source is not None and self._spec.epochs == 0:
            self._done_shares[index] = 1
            return Fitted(task.source, None)
        with float32_on_cpu():
            run = Run(self._data, self._table, self._spec, task, np.random.default_rng([self._spec.seed, index]))
            state = self._states[index] or run.first_state
            while state.step < run.steps and not self._stopping.is_set():
                state = run.advance(state, min(_MAX_STEPS_PER_CALL, run.steps // _MIN_CALLS + 1))
                self._states[index] = state
                self._done_shares[index] = int(state.step) / run.steps
                if state.step <= run.watched_steps:
                    self._add_to_curve(index, int(state.step) * run.epochs_per_step, state)
            self._done_shares[index] = 1
            network = run.result(state)
            if task.source is not None:  # A warm start is to keep what its source knows.
                return Fitted(network, None)
            return Fitted(network, run.linear_model(network))

    def _add_to_curve(self, index: int, epoch: float, state: State) -> None:
        left_out, learned, baseline = state.errors.tolist()
        epochs, training, validation = self.curves[index]
        self.curves[index] = LearningCurve(
            [*epochs, epoch], [*training, learned / baseline], [*validation, left_out / baseline]
        )
