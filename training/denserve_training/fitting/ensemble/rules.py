"""How each of the default network's weights starts, how fast it learns, and what holds it back."""

from typing import Any, NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_training.network.ensemble.encoding import Encoding
from denserve_training.network.ensemble.layers import EMBEDDING, MEMBERS, UNITS, Inputs, Weights
from denserve_training.network.ensemble.model import Wiring
from denserve_training.network.ensemble.ramps import WAVES

USUAL_ROWS = 3000  # A table's `size` is its independent rows over these.
_MAX_CURVES = 4  # For one number and member.
_ALL_CURVES = 256
_EMBEDDING_DEVIATION = 0.3
_DECAY = 0.2
_PRESSED_DECAY = 0.3
_EMBEDDING_DECAY = 300  # For a many-valued category, over the value's rows.
_MIN_EMBEDDING_ROWS = 20
_GATE_PENALTY = 0.0004
_GATED_FEATURES = 50  # With more features, they share the penalty of this many.
_LINEAR_PENALTY = 1.0  # In standard errors of a weight's gradient.
_LINEAR_INPUTS = 16  # With more inputs, they share the speed of this many.
_SPEEDS = Weights(curves=4, embeddings=2, gates=6, first=1, second=1, last=1, linear=2, slot_effects=2, bias=3)
_HIDDEN = ("curves", "embeddings", "gates", "first", "second")
_SAMPLE_ROWS = 100_000


class Rule(NamedTuple):
    """Each is broadcast to its weight's shape. What is `pressed` is multiplied by the pressure against memorising."""

    speed: Any  # Times the learning rate.
    decay: Any = _DECAY
    pressed_decay: Any = 0
    penalty: Any = 0  # L1, which fades as more of the target is foretold.
    pressed_penalty: Any = 0


def make_wiring(inputs: Inputs) -> Wiring:
    """Number the features, each of which has a gate: numbers, plain inputs, the constant 1, and categories."""
    numbers, plain, categories = (block.shape[1] for block in inputs)
    shared = np.arange(numbers + plain + 1)
    of_curves = np.arange(numbers).repeat(_curve_count(numbers))
    of_embeddings = len(shared) + np.arange(categories).repeat(EMBEDDING)
    owners = np.concatenate([of_curves, of_embeddings, shared]).astype(np.int32)
    return Wiring(owners, inputs.plain.mean(axis=0, dtype=np.float64).astype(np.float32))


def starting_weights(
    encoding: Encoding, wiring: Wiring, inputs: Inputs, bias: Array, random: np.random.Generator
) -> Weights:
    numbers, plain, categories = (block.shape[1] for block in inputs)
    is_used = _slot_counts(encoding, inputs) > 0
    gates = np.ones(numbers + plain + 1 + categories)
    rarer_shares = _rarer_shares(encoding, wiring)
    gates[numbers : numbers + len(rarer_shares)] += 2 * rarer_shares  # An even switch then reads as -1 or 1.

    def layer(*shape: int, fan_in: int) -> Array:
        return np.asarray(random.normal(size=shape) / np.sqrt(fan_in))

    return Weights(
        curves=layer(numbers, MEMBERS, _curve_count(numbers), WAVES, fan_in=WAVES),
        embeddings=_EMBEDDING_DEVIATION
        * random.normal(size=(len(is_used), MEMBERS, EMBEDDING))
        * is_used[:, None, None],
        gates=np.tile(gates, (MEMBERS, 1)),
        first=layer(MEMBERS, len(wiring.owners), UNITS, fan_in=len(wiring.owners)),
        second=layer(MEMBERS, UNITS, UNITS, fan_in=UNITS),
        last=layer(MEMBERS, UNITS, len(bias), fan_in=UNITS),
        linear=np.zeros((numbers + plain, len(bias))),
        slot_effects=np.zeros((len(is_used), len(bias))),
        bias=bias,
    )


def make_rules(
    encoding: Encoding, wiring: Wiring, inputs: Inputs, size: float, deviation: float, freeze: bool
) -> Weights:
    """Return a Rule for each of the weights. `deviation` is that of a row's gradient."""
    numbers, plain, _ = (block.shape[1] for block in inputs)
    counts = _slot_counts(encoding, inputs)[:, None]
    is_many = np.isin(np.arange(len(counts)), inputs.slots[:_SAMPLE_ROWS, encoding.has_many_values])[:, None]
    # A row of a rare class tells less than a coin toss, whose gradient has a deviation of a half.
    telling_rows = np.maximum(counts * (2 * deviation) ** 2, _MIN_EMBEDDING_ROWS)
    embedding_decay = _DECAY + _EMBEDDING_DECAY * is_many / telling_rows
    # A feature that seldom varies has a small gradient, and so gets a small penalty.
    gate_penalty = _GATE_PENALTY * np.sqrt(_varied_shares(encoding, wiring, inputs) / size)
    gate_penalty *= min(1, _GATED_FEATURES / len(encoding.centre))
    linear_penalty = _LINEAR_PENALTY * MEMBERS * deviation / np.sqrt(size * USUAL_ROWS)
    spreads = np.concatenate([np.ones(numbers), inputs.plain[:_SAMPLE_ROWS].std(axis=0)])[:, None]
    linear_share = min(1, _LINEAR_INPUTS / (numbers + plain + 1))
    pressed_decay = _PRESSED_DECAY / size**0.5

    rules = Weights(
        curves=Rule(_SPEEDS.curves, pressed_decay=pressed_decay),
        embeddings=Rule(_SPEEDS.embeddings, decay=embedding_decay[..., None]),
        gates=Rule(_SPEEDS.gates, decay=0, pressed_penalty=gate_penalty),
        first=Rule(_SPEEDS.first, pressed_decay=pressed_decay),
        second=Rule(_SPEEDS.second, pressed_decay=pressed_decay),
        last=Rule(_SPEEDS.last, pressed_decay=pressed_decay),
        linear=Rule(_SPEEDS.linear * linear_share, penalty=linear_penalty * spreads),
        # Target statistics do this work for a category with many values.
        slot_effects=Rule(
            _SPEEDS.slot_effects * linear_share * ~is_many, penalty=linear_penalty * np.sqrt(counts / len(inputs.slots))
        ),
        bias=Rule(_SPEEDS.bias, decay=0),
    )
    if freeze:
        return rules._replace(**dict.fromkeys(_HIDDEN, Rule(speed=0, decay=0)))
    return rules


def _curve_count(numbers: int) -> int:
    return int(np.clip(_ALL_CURVES // max(numbers, 1), 1, _MAX_CURVES))


def _slot_counts(encoding: Encoding, inputs: Inputs) -> Array:
    return np.bincount(inputs.slots.ravel(), minlength=encoding.slots.max(initial=0) + 1)


def _rarer_shares(encoding: Encoding, wiring: Wiring) -> Array:
    """Return the share of the rows that have the rarer value, for each switch and each flag."""
    means = wiring.plain_means[: len(encoding.switches) + len(encoding.nullable)]
    return np.asarray(np.minimum(means, 1 - means))


def _varied_shares(encoding: Encoding, wiring: Wiring, inputs: Inputs) -> Array:
    """Return, for each feature, the share of the rows that do not have its commonest value."""

    def of_columns(block: Array) -> list[float]:
        return [1 - np.unique(cells, return_counts=True)[1].max() / len(cells) for cells in block[:_SAMPLE_ROWS].T]

    rarer = _rarer_shares(encoding, wiring)
    of_statistics = np.ones(len(wiring.plain_means) - len(rarer))
    return np.concatenate([of_columns(inputs.numbers), rarer, of_statistics, [0], of_columns(inputs.slots)])
