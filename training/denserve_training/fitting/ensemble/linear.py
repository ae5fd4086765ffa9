"""Fits a plain linear model beside a network, and mixes in as much of it as the held-out rows ask for.

Where the truth is linear, a network's freedom only fits noise. A mix costs nothing to serve, since it is the same
network with other weights in its last layer and its linear part.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_training.data.dataset import Dataset
from denserve_training.evaluation.scores import row_losses
from denserve_training.fitting.ensemble.targets import Targets
from denserve_training.network.ensemble.layers import MEMBERS, UNITS, Inputs
from denserve_training.network.ensemble.model import Ensemble, Head, KerasEnsemble

# Rows times the square of the coefficients' count. A table with more has rows enough for the network alone.
_MAX_WORK = 2e9
_NEWTON_STEPS = 15
_MIN_PENALTY = 0.01
_MIN_VARIANCE = 1e-9
_SHARES = np.linspace(0, 1, 11)


class Fitted(NamedTuple):
    """A network, and any linear model that was fitted to its rows: a network too, whose last layer is all zeros."""

    network: Ensemble
    linear: Ensemble | None


def fit_linear(network: Ensemble, inputs: Inputs, targets: Targets, row_weights: Array) -> Ensemble | None:
    """Fit the linear part alone, or return None if that would take too long."""
    weights = network.weights
    slots = np.unique(inputs.slots[:, ~network.encoding.has_many_values])
    plain = len(weights.linear)
    count = plain + len(slots) + 1
    if network.head.is_log_scale or len(row_weights) * (count * len(targets.mean)) ** 2 > _MAX_WORK:
        return None

    def with_coefficients(coefficients: Array) -> Ensemble:
        coefficients = coefficients.astype(np.float32)
        slot_effects = np.zeros((len(weights.slot_effects), coefficients.shape[1]), np.float32)
        slot_effects[slots] = coefficients[plain:-1]
        last = np.zeros((MEMBERS, UNITS, coefficients.shape[1]), np.float32)
        linear = coefficients[:plain]
        return replace(
            network,
            weights=weights._replace(last=last, linear=linear, slot_effects=slot_effects, bias=coefficients[-1]),
        )

    # With an output for each coefficient, the network gives the linear part's own inputs.
    design = KerasEnsemble.of(with_coefficients(np.eye(count))).outputs_for(inputs)
    return with_coefficients(_ridge(network.head, design, targets.table[targets.indices], row_weights))


def mix_by_held_out_rows(data: Dataset, table: Array, served: Fitted, by_fold: list[Fitted]) -> list[Ensemble]:
    """Return the served network and each fold's, all with the one share of their linear models that does best."""
    everyone = [served, *by_fold]
    linears = [fitted.linear for fitted in everyone if fitted.linear is not None]
    # Where the same few rows come again and again, so will new ones, and held-out rows, all unseen, are no guide.
    if len(linears) < len(everyone) or data.rows_repeat:
        return [fitted.network for fitted in everyone]
    losses = np.zeros(len(_SHARES))
    for fold, fitted, linear in zip(data.folds, by_fold, linears[1:], strict=True):
        if not len(fold.held_out):
            continue
        inputs = linear.inputs(table[fold.held_out])
        ours = KerasEnsemble.of(fitted.network).outputs_for(inputs)
        theirs = KerasEnsemble.of(linear).outputs_for(inputs)
        for index, share in enumerate(_SHARES):
            answers = linear.head.answers((1 - share) * ours[:, : theirs.shape[1]] + share * theirs)
            if data.task != "multiclass":
                answers = answers[:, 0]
            losses[index] += data.weights[fold.held_out] @ row_losses(data.task, answers, data.labels[fold.held_out])
    best = float(_SHARES[losses.argmin()])
    return [_mixed(fitted.network, linear, best) for fitted, linear in zip(everyone, linears, strict=True)]


def _mixed(network: Ensemble, linear: Ensemble, share: float) -> Ensemble:
    """Mix the outputs that both have. A regression's noise stays the network's."""
    changed = {}
    for name in ("last", "linear", "slot_effects", "bias"):
        mixed = getattr(network.weights, name).copy()
        other = getattr(linear.weights, name)
        shared = mixed[..., : other.shape[-1]]
        shared += share * (other - shared)
        changed[name] = mixed
    return replace(network, weights=network.weights._replace(**changed))


def _ridge(head: Head, design: Array, targets: Array, row_weights: Array) -> Array:
    """Fit by Newton's method, with the penalty that the evidence favours (MacKay, 1992). The last input is always 1."""
    width = design.shape[1]
    outputs = targets.shape[1]
    coefficients = np.zeros((outputs, width))
    is_penalised = np.tile(np.arange(width) < width - 1, outputs)
    penalty = 1.0
    for _ in range(_NEWTON_STEPS):
        errors, curvatures = _derivatives(head, design @ coefficients.T, targets)
        blocks = [[(design.T * (row_weights * each)) @ design for each in line] for line in curvatures]
        penalties = np.where(is_penalised, penalty, _MIN_PENALTY)
        covariance = np.linalg.inv(np.block(blocks) + np.diag(penalties))
        gradient = ((errors.T * row_weights) @ design).ravel() + penalties * coefficients.ravel()
        coefficients -= (covariance @ gradient).reshape(outputs, width)
        determined = (1 - penalty * covariance.diagonal())[is_penalised].sum()
        penalty = max(_MIN_PENALTY, determined / (np.square(coefficients[:, :-1]).sum() + _MIN_VARIANCE))
    return coefficients.T


def _derivatives(head: Head, outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Return the loss's first derivatives, rows x outputs, and its second, outputs x outputs x rows."""
    if head.objective == "squared":
        errors = outputs - targets
        variance = np.square(errors).mean() + _MIN_VARIANCE
        return errors / variance, np.full((1, 1, len(errors)), 1 / variance)
    probabilities = head.answers(outputs).T
    return probabilities.T - targets, probabilities[:, None] * (np.eye(len(probabilities))[..., None] - probabilities)
