"""One network's rows, as the learner takes them."""

import math
from typing import Any, NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_training.data.dataset import Dataset
from denserve_training.evaluation.scores import prior_of
from denserve_training.fitting.listed.learner import Learner
from denserve_training.fitting.listed.plan import NetworkPlan
from denserve_training.network.preprocessing import Preprocessor
from denserve_training.network.quiet_keras import tf

# Preprocessed inputs up to this size are kept. Larger ones are preprocessed again each epoch, a piece at a time.
_MAX_KEPT_BYTES = 512 << 20
_FLOAT32_BYTES = 4
_PIECE_ROWS = 32_768
_MIN_CLASS_SHARE = 1e-6


class Tensors(NamedTuple):
    inputs: Any
    targets: Any


class Examples:
    """Its methods take places in the plan's rows."""

    def __init__(self, data: Dataset, plan: NetworkPlan, width: int) -> None:
        """Inputs are padded with zeros to the learner's `width`."""
        preprocessing = plan.preprocessing
        labels = data.labels[plan.rows]
        self.restored = plan.restored
        self._table = data.rows
        self._rows = plan.rows
        weights = data.weights[plan.rows]
        scaled = (labels - preprocessing.target_centre) / preprocessing.target_scale
        self._targets = np.column_stack([scaled, weights]).astype(np.float32)
        self._preprocess = Preprocessor(preprocessing, data.features)
        self._width = width
        self._kept = None
        if len(labels) * width * _FLOAT32_BYTES <= _MAX_KEPT_BYTES:
            self._kept = self.tensors(np.arange(len(labels)))

        # The output's bias starts as the baseline's answer.
        self.output_bias = np.zeros(1)
        self.baseline_loss = float(scaled.var())  # Near enough for a deviance too.
        if data.classes is not None:
            shares = np.maximum(prior_of(data.task, labels, len(data.classes), weights), _MIN_CLASS_SHARE)
            self.output_bias = np.log(shares)
            if data.task == "binary":
                self.output_bias = np.log(shares[-1:] / shares[0])
            self.baseline_loss = float(-(shares * np.log(shares)).sum())

    def tensors(self, places: Array) -> Tensors:
        inputs = np.zeros((len(places), self._width), np.float32)
        for start in range(0, len(places), _PIECE_ROWS):
            piece = slice(start, start + _PIECE_ROWS)
            inputs[piece, : self._preprocess.width] = self._preprocess(self._table[self._rows[places[piece]]])
        return Tensors(tf.constant(inputs), tf.constant(self._targets[places]))

    def teach(self, learner: Learner, batches: Array) -> float:
        """Have the learner take a step for each row of `batches`, and return the mean loss."""
        total = 0.0
        for piece in np.array_split(batches, min(len(batches), math.ceil(batches.size / _PIECE_ROWS))):
            if self._kept is not None:
                total += learner.learn(*self._kept, piece)
            else:
                total += learner.learn(*self.tensors(piece.ravel()), np.arange(piece.size).reshape(piece.shape))
        return total / len(batches)
