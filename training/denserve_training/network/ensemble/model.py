"""A fitted default network: as plain arrays, and as the Keras model that a version keeps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from denserve_serving.errors import InputError
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import RegressionLoss
from denserve_training.network.ensemble.encoding import Encoding
from denserve_training.network.ensemble.layers import Inputs, Weights, member_outputs
from denserve_training.network.ensemble.ramps import REACH, Ramps
from denserve_training.network.ensemble.target_statistics import TargetStatistics
from denserve_training.network.keras_files import PREPARED_INPUT, load_network
from denserve_training.network.quiet_keras import keras, tf

Objective = Literal["binary", "multiclass"] | RegressionLoss

MAX_LOG = 10.0  # A bound on logarithms, so that no power of one overflows.
_PASS_ROWS = 2048


class Head(NamedTuple):
    """How outputs become answers. A regression has two outputs: its value, and the logarithm of its noise."""

    objective: Objective
    centre: float = 0.0
    scale: float = 1.0
    never_negative: bool = False
    max_log: float = MAX_LOG  # Of an answer over `scale`.
    encoded_targets: tuple[int, ...] = (0,)  # Those that target statistics are of: the commonest classes.

    @property
    def is_log_scale(self) -> bool:
        return self.objective in ("poisson", "tweedie")

    def answers(self, outputs: Array) -> Array:
        if self.objective == "binary":
            return np.asarray(np.exp(-np.logaddexp(0, -outputs)))
        if self.objective == "multiclass":
            return np.asarray(np.exp(outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)))
        values = outputs[:, :1]
        if self.is_log_scale:
            values = np.exp(values.clip(max=self.max_log))
        values = self.centre + self.scale * values
        if self.never_negative:
            return np.maximum(values, 0)
        return values


class Wiring(NamedTuple):
    owners: Array  # For each of a member's inputs, the feature whose gate it passes.
    plain_means: Array


@dataclass(frozen=True)
class Ensemble:
    encoding: Encoding
    statistics: TargetStatistics
    ramps: Ramps
    wiring: Wiring
    weights: Weights
    head: Head

    def inputs(self, table: Array) -> Inputs:
        """Prepare new rows, which come as the graph takes them."""
        rows = np.arange(len(table))
        values = self.encoding.values(table, rows)
        inputs = prepare(self.encoding, table, rows, values, self.statistics.look_up(values))
        return inputs._replace(plain=inputs.plain - self.wiring.plain_means)


_GROUPS: dict[str, Any] = {
    "encoding": Encoding,
    "statistics": TargetStatistics,
    "ramps": Ramps,
    "wiring": Wiring,
    "weights": Weights,
}


def prepare(encoding: Encoding, table: Array, rows: Array, values: Array, statistics: list[Array]) -> Inputs:
    """Return the inputs of some rows, with the plain ones not yet centred."""
    numbers = encoding.scaled(table, rows, encoding.numbers)
    switches = encoding.scaled(table, rows, encoding.switches).clip(0, 1)
    flags = np.isnan(table[:, encoding.nullable])[rows]
    plain = np.hstack([switches, flags, *statistics])
    return Inputs(numbers.clip(-REACH, REACH, out=numbers), plain, encoding.slots[values])


@keras.saving.register_keras_serializable("denserve")
class KerasEnsemble(keras.Model):  # type: ignore[misc]
    """Takes prepared inputs, and gives the mean of its members' outputs. It also holds all that prepares them."""

    def __init__(self, layout: dict[str, Any], head: list[Any], **settings: Any) -> None:
        """`layout` has the shape and the type of each array, by its group and its field."""
        super().__init__(**settings | {"name": PREPARED_INPUT})
        self.layout = layout
        self.head = head
        self.arrays = {
            name: self.add_weight(shape, "zeros", dtype, trainable=name.startswith("weights_"), autocast=False)
            for name, (shape, dtype) in layout.items()
        }
        self.built = True

    @classmethod
    def of(cls, ensemble: Ensemble) -> KerasEnsemble:
        arrays: dict[str, Array] = {}
        for group in _GROUPS:
            arrays |= {f"{group}_{field}": array for field, array in getattr(ensemble, group)._asdict().items()}
        layout = {name: [list(array.shape), array.dtype.name] for name, array in sorted(arrays.items())}
        model = cls(layout, list(ensemble.head))
        for name, array in arrays.items():
            model.arrays[name].assign(array)
        return model

    def to_ensemble(self) -> Ensemble:
        groups = {group: self._group(group, lambda variable: variable.numpy()) for group in _GROUPS}
        head = Head(*self.head)
        return Ensemble(**groups, head=head._replace(encoded_targets=tuple(head.encoded_targets)))

    def call(self, inputs: tuple[Any, Any, Any]) -> Any:
        weights, ramps, wiring = (self._group(name, tf.convert_to_tensor) for name in ("weights", "ramps", "wiring"))
        return tf.reduce_mean(member_outputs(weights, ramps, wiring.owners, Inputs(*inputs)), axis=0)

    def outputs_for(self, inputs: Inputs) -> Array:
        starts = range(0, len(inputs.numbers), _PASS_ROWS)
        pieces = [self(tuple(block[start : start + _PASS_ROWS] for block in inputs)).numpy() for start in starts]
        return np.concatenate(pieces).astype(np.float64)

    def get_config(self) -> dict[str, Any]:
        return {"layout": {name: list(entry) for name, entry in self.layout.items()}, "head": list(self.head)}

    def _group(self, group: str, convert: Any) -> Any:
        kind = _GROUPS[group]
        return kind(*(convert(self.arrays[f"{group}_{field}"]) for field in kind._fields))


def read_ensemble(path: Path) -> Ensemble:
    """Read a store's model.keras. Call it inside `float32_on_cpu`."""
    try:
        ensemble: Ensemble = load_network(path).to_ensemble()
    except Exception as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from None
    return ensemble
