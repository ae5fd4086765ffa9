"""The default network's layers: eight members of two dense layers each, and a linear part that they share.

Inputs have the rows on their last axis, here and in the exported graph, so that joining them only copies blocks.
"""

from typing import Any, NamedTuple

from denserve_training.network.ensemble.ramps import Ramps
from denserve_training.network.quiet_keras import tf

MEMBERS = 8
UNITS = 64
EMBEDDING = 4
_RELU6_TOP = 6  # TensorFlow's quickest clip is relu6, so ramps rise to this, and their weights are divided by it.


class Inputs(NamedTuple):
    """Rows x columns, as arrays or as tensors."""

    numbers: Any
    plain: Any  # Switches, flags for missing numbers and target statistics, each less its mean.
    slots: Any  # Each category's row in the table of embeddings.


class Weights(NamedTuple):
    """A member's inputs are its curves, its embeddings, and then the shared ones: tamed scores, plain inputs and 1."""

    curves: Any  # Numbers x members x curves x waves.
    embeddings: Any  # Slots x members x EMBEDDING.
    gates: Any  # Members x features. A gate scales all of a feature's inputs, and a penalty closes those of no use.
    first: Any  # Members x inputs x UNITS.
    second: Any  # Members x UNITS x UNITS.
    last: Any  # Members x UNITS x outputs.
    linear: Any  # Standard scores and plain inputs x outputs.
    slot_effects: Any  # Slots x outputs: the linear part's weights for categories.
    bias: Any  # Outputs.


RANKS = Weights(curves=4, embeddings=3, gates=2, first=3, second=3, last=3, linear=2, slot_effects=2, bias=1)


def member_outputs(weights: Weights, ramps: Ramps, owners: Any, inputs: Inputs) -> Any:
    """Return members x rows x outputs. `owners` has each input's feature. It can be traced with no shapes."""
    rows = tf.shape(inputs.numbers)[0]
    heights = tf.nn.relu6((tf.transpose(inputs.numbers)[:, None] - ramps.starts) * (_RELU6_TOP * ramps.slopes))
    standard, tamed = tf.unstack((ramps.scores / _RELU6_TOP) @ heights, 2, axis=1)
    plain = tf.transpose(inputs.plain)
    embedded = tf.transpose(_look_up(weights.embeddings, inputs.slots), [2, 1, 3, 0])
    shared = tf.concat([tamed, plain, tf.ones([1, rows])], axis=0)
    blocks = [
        _curves(weights.curves @ ramps.waves / _RELU6_TOP, heights),
        tf.reshape(embedded, [MEMBERS, tf.shape(inputs.slots)[1] * EMBEDDING, rows]),
        tf.stack([shared] * MEMBERS),
    ]
    gated = weights.first * _look_up(weights.gates, owners, axis=1)[:, :, None]
    hidden = tf.nn.silu(tf.matmul(tf.concat(blocks, axis=1), gated, transpose_a=True))
    hidden = tf.nn.silu(hidden @ weights.second)
    linear = tf.matmul(tf.concat([standard, plain], axis=0), weights.linear, transpose_a=True)
    linear += tf.reduce_sum(_look_up(weights.slot_effects, inputs.slots), axis=1)
    return hidden @ weights.last + linear + weights.bias


def _curves(rises: Any, heights: Any) -> Any:
    """Return members x (numbers and their curves) x rows."""
    numbers, _, curves, knots = tf.unstack(tf.shape(rises))
    rows = tf.shape(heights)[2]
    values = tf.reshape(rises, [numbers, MEMBERS * curves, knots]) @ heights
    by_member = tf.transpose(tf.reshape(values, [numbers, MEMBERS, curves * rows]), [1, 0, 2])
    return tf.reshape(by_member, [MEMBERS, numbers * curves, rows])


def _look_up(table: Any, indices: Any, axis: int = 0) -> Any:
    """Gather, with a gradient that is a plain tensor and not slices of one."""
    with_dense_gradient = tf.custom_gradient(lambda tensor: (tf.identity(tensor), tf.convert_to_tensor))
    return tf.gather(with_dense_gradient(table), indices, axis=axis)
