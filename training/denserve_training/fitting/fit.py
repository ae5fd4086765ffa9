"""What a fit gives, whichever kind of network it is of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import RegressionLoss


@dataclass(frozen=True)
class Network:
    graph: bytes
    keras_file: bytes
    preparation: dict[str, Any]  # What a warm start needs beside the Keras file.
    answer_in_keras: Callable[[Array], Array]  # From encoded rows, to check the graph against.
    multiply_adds: int  # For one row.


class LearningCurve(NamedTuple):
    epochs: list[float]
    training: list[float]
    validation: list[float]


@dataclass(frozen=True)
class Fit:
    served: Network
    held_out: list[Network]  # One for each fold.
    curves: list[LearningCurve]
    curve_label: str
    loss: RegressionLoss | None
    never_negative: bool
    notes: list[str] = field(default_factory=list)
