"""Settles all that comes before the first step of a fit: preprocessing, hyperparameters and starting weights."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from denserve_serving.errors import InputError, plural
from denserve_serving.runtime.session import Array
from denserve_training.data.dataset import Dataset
from denserve_training.fitting.hyperparameters import Hyperparameters, choose_hyperparameters
from denserve_training.fitting.warm_start import SavedNetwork, SourceVersion, layers_that_fit, shape_of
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
    served = _afresh(data, spec, np.arange(len(data.rows)))
    if served.preprocessing.is_constant:
        raise InputError("every feature is constant: there is nothing to learn from")
    hyperparameters = choose_hyperparameters(spec, data.task, _output_count(data), len(data.rows))
    return Plan(hyperparameters, [_afresh(data, spec, fold.learning) for fold in data.folds], served)


def plan_warm_start(data: Dataset, spec: Spec, source: SourceVersion, say: Callable[[str], None]) -> Plan:
    shapes = [shape_of(layer) for layer in read_layers(source.served.keras_file)]
    hyperparameters = choose_hyperparameters(spec, data.task, _output_count(data), len(data.rows), shapes)

    def starting_from(network: SavedNetwork, rows: Array) -> NetworkPlan:
        restored = layers_that_fit(read_layers(network.keras_file), hyperparameters.layers)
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

    if networks := source.blind_to(data.rule):
        held_out = [starting_from(network, fold.learning) for network, fold in zip(networks, data.folds, strict=False)]
    else:
        say(f"{source.label} may have learned from the held-out rows, so the network that is judged starts afresh.")
        held_out = [_afresh(data, spec, fold.learning) for fold in data.folds]
    return Plan(hyperparameters, held_out, served, frozen)


def _afresh(data: Dataset, spec: Spec, rows: Array) -> NetworkPlan:
    target = None
    if data.task == "regression":
        target = data.labels[rows]
    plain = spec.layers is not None
    preprocessing = fit_preprocessing(data.rows[rows], data.features, plain, spec.absolute_time, target, data.unused)
    return NetworkPlan(rows, preprocessing)


def _output_count(data: Dataset) -> int:
    if data.task == "multiclass":
        return len(data.classes or ())
    return 1
