"""Settles all that comes before the first step of a fit: preprocessing, hyperparameters and starting weights."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from denserve_serving.errors import InputError, plural
from denserve_serving.inference import calendar
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import RegressionLoss
from denserve_training.data.dataset import Dataset
from denserve_training.fitting.listed.hyperparameters import (
    Hyperparameters,
    LayerShape,
    choose_hyperparameters,
    shape_of,
)
from denserve_training.fitting.warm_start import SavedNetwork, SourceVersion
from denserve_training.network.inputs import input_columns
from denserve_training.network.keras_files import read_layers
from denserve_training.network.layers import Dense
from denserve_training.network.preprocessing import Preprocessing, fit_preprocessing
from denserve_training.spec import Spec


@dataclass(frozen=True)
class NetworkPlan:
    rows: Array  # Indices of the rows that it learns from.
    preprocessing: Preprocessing
    restored: list[Dense] = field(default_factory=list)  # The first layers start with these weights.


@dataclass(frozen=True)
class Plan:
    hyperparameters: Hyperparameters
    held_out: list[NetworkPlan]  # One for each fold.
    served: NetworkPlan
    frozen: int = 0  # This many of the first layers do not learn.


def plan_afresh(data: Dataset, spec: Spec) -> Plan:
    loss = None
    if data.task == "regression":
        loss = spec.loss or "squared"
    served = _afresh(data, spec, loss, np.arange(len(data.rows)))
    if served.preprocessing.is_constant:
        raise InputError("every feature is constant: there is nothing to learn from")
    hyperparameters = choose_hyperparameters(spec, data.task, _output_count(data), len(data.rows), loss)
    return Plan(hyperparameters, [_afresh(data, spec, loss, fold.learning) for fold in data.folds], served)


def plan_warm_start(data: Dataset, spec: Spec, source: SourceVersion, say: Callable[[str], None]) -> Plan:
    loss = source.loss
    shapes = [shape_of(layer) for layer in read_layers(source.served.keras_file)]
    hyperparameters = choose_hyperparameters(spec, data.task, _output_count(data), len(data.rows), loss, shapes)

    def starting_from(network: SavedNetwork, rows: Array) -> NetworkPlan:
        restored = _layers_that_fit(read_layers(network.keras_file), hyperparameters.layers)
        return NetworkPlan(rows, Preprocessing.model_validate(network.preparation), restored)

    served = starting_from(source.served, np.arange(len(data.rows)))
    if not served.restored:
        first = f"{shapes[0].units} x {shapes[0].activation}"
        raise InputError(f"no layer of {source.label} fits: its first is {first}, and the spec's is not")
    fresh = plural(len(hyperparameters.layers) - len(served.restored), "layer")
    text = f"Restored layers 1 to {len(served.restored)} from {source.label}, and started {fresh} afresh."
    frozen = 0
    if spec.freeze:
        frozen = min(len(served.restored), len(hyperparameters.layers) - 1)
        text += " The hidden layers among them are frozen."
    say(text)

    if networks := source.blind_to(data.rule, say):
        held_out = [starting_from(network, fold.learning) for network, fold in zip(networks, data.folds, strict=False)]
    else:
        held_out = [_afresh(data, spec, loss, fold.learning) for fold in data.folds]
    return Plan(hyperparameters, held_out, served, frozen)


def _afresh(data: Dataset, spec: Spec, loss: RegressionLoss | None, rows: Array) -> NetworkPlan:
    inputs = calendar.with_calendar(data.rows[rows], calendar.date_columns(data.features))
    preprocessing = fit_preprocessing(inputs, input_columns(data.features, spec.absolute_time, data.unused))
    labels = data.labels[rows]
    if loss == "squared":
        preprocessing.target_centre = float(labels.mean())
        preprocessing.target_scale = float(labels.std()) or 1.0
    elif loss is not None:  # The output is then a multiple of the mean.
        preprocessing.target_scale = float(labels.mean()) or 1.0
    return NetworkPlan(rows, preprocessing)


def _output_count(data: Dataset) -> int:
    if data.task == "multiclass":
        return len(data.classes or ())
    return 1


def _layers_that_fit(source: list[Dense], wanted: list[LayerShape]) -> list[Dense]:
    """Return the leading layers that have the same size and activation. An output layer fits only an output layer."""
    fitting = []
    for layer, shape in zip(source[:-1], wanted[:-1], strict=False):
        if shape_of(layer) != shape:
            break
        fitting.append(layer)
    if len(fitting) + 1 == len(source) == len(wanted):
        return source
    return fitting
