"""Why a row got its answer: each layer's activations, and each feature's contribution.

Contributions are Baseline Shapley values (Sundararajan and Najmi, 2020): a feature's mean effect as features change one
by one from a baseline row's values to this row's. Any order's effects add up to the answer minus the baseline's.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from denserve_serving.errors import InputError, TooLargeError
from denserve_serving.inference.allowance import UNLIMITED, Allowance
from denserve_serving.inference.model import Model
from denserve_serving.runtime.graph import Graph
from denserve_serving.runtime.session import Array, Session

MAX_ROWS = 256
MAX_FEATURES = 2048
# Up to this many features every order counts. Beyond, fixed orders and their reverses do, in about so many steps.
_EXACT_FEATURES = 8
_SAMPLED_PASSES = 256


class _Design(NamedTuple):
    masks: Array  # For each step, which features take the row's values. At the first, none does.
    weights: Array  # For each feature, the weight of each step's answer in its contribution.


def explain(model: Model, rows: Array, allowance: Allowance = UNLIMITED) -> list[dict[str, Any]]:
    """Explain each encoded row. This is slow beside a prediction, so call it off the event loop."""
    if len(rows) > MAX_ROWS:
        raise TooLargeError(
            f"the request has {len(rows):,} rows, and the limit for explanations is {MAX_ROWS}", "too_many_rows"
        )
    allowance.check()
    result = model.predict(rows)
    answers = result.values
    if problem := _why_not(model, answers):
        raise InputError(f"this model cannot be explained: {problem}", "not_explainable")
    encoder = model.encoder
    if model.manifest.training is None:
        baseline = np.zeros(encoder.width, encoder.dtype)
    else:
        baseline = encoder.encode([model.typical_row()], {})[0]
    masks, weights = _design(encoder.width)
    layers = _activations(model, rows)
    explanations = []
    for index, (row, answer) in enumerate(zip(rows, answers, strict=True)):
        allowance.check()
        values = model.predict(np.where(masks, row, baseline)).values
        if values.ndim > 1:
            values = values[:, model.decider.picks(answers, None, result.graph_picks)[index]]
        values = values.astype(np.float64)
        explanations.append(
            {
                "activations": [*(layer[index] for layer in layers), np.atleast_1d(answer)],
                "baseline": values[0],
                "contributions": dict(zip(encoder.names, (weights @ (values - values[0])).tolist(), strict=True)),
            }
        )
    return explanations


def _why_not(model: Model, answers: Array) -> str | None:
    if not model.session.independent:
        return "its rows may depend on each other"
    if answers.dtype.kind == "O" or (model.manifest.classes is None and answers.ndim > 1):
        return "it answers with text or several values, not with one number or class"
    if any(feature.kind == "text" for feature in model.manifest.features):
        return "a text input has no baseline value"
    if model.encoder.width > MAX_FEATURES:
        return f"it has over {MAX_FEATURES:,} features"
    return None


@lru_cache(maxsize=4)
def _design(width: int) -> _Design:
    if width <= _EXACT_FEATURES:
        return _exact_design(width)
    return _sampled_design(width)


def _exact_design(width: int) -> _Design:
    """Take every subset of the features as a step, with Shapley's weights."""
    masks = (np.arange(2**width)[:, None] >> np.arange(width) & 1).astype(bool)
    shares = np.array([1 / (width * math.comb(width - 1, others)) for others in range(width)])
    others_in_step = masks.sum(axis=1, keepdims=True) - masks
    return _Design(masks, (shares[others_in_step] * np.where(masks, 1, -1)).T)


def _sampled_design(width: int) -> _Design:
    """Change the features one by one, in a few fixed orders and their reverses."""
    random = np.random.default_rng(0)
    orders = [random.permutation(width) for _ in range(max(1, _SAMPLED_PASSES // (2 * width)))]
    places = np.array([*orders, *(width - 1 - order for order in orders)])
    steps = np.arange(width + 1)[None, :, None]
    masks = (places[:, None, :] < steps).reshape(-1, width)
    moves = (places[:, None, :] + 1 == steps).astype(np.int8) - (places[:, None, :] == steps)
    return _Design(masks, moves.reshape(-1, width).T / len(places))


def _activations(model: Model, rows: Array) -> list[Array]:
    """Return the hidden layers' activations, where the graph shows dense layers."""
    session = _with_hidden_outputs(model)
    if session is None:
        return []
    hidden = session.run(model.with_calendar(rows))[len(model.session.outputs) :]
    return [layer.reshape(len(rows), -1) for layer in hidden if layer.shape[:1] == (len(rows),)]


@lru_cache(maxsize=4)
def _with_hidden_outputs(model: Model) -> Session | None:
    graph = Graph(model.session.graph, None).with_hidden_outputs()
    if graph is None:
        return None
    return Session(graph, traits=model.session.traits)
