"""From encoded rows to the inputs of listed layers: scaling, one-hot and missing indicators.

It exists only as ONNX nodes. They begin the exported graph, and training runs the same nodes to feed Keras.
"""

import numpy as np
from pydantic import BaseModel

from denserve_serving.inference import calendar
from denserve_serving.runtime.session import Array, Session
from denserve_serving.store.manifest import Feature
from denserve_training.network.graph_writer import INPUT, GraphWriter, Output
from denserve_training.network.inputs import InputColumn

MAX_ONE_HOT = 256  # For one feature. Rarer categories share the code of an unseen one.
_TINY_TABLE_ROWS = 100
_PASS_ROWS = 1024


class Preprocessing(BaseModel):
    """Columns are those of the graph's input. All but `centre` and `scale` work on the scaled values.

    The fields' names are keys in manifests. Only format 1's default network has `clip` and `ramps`, which a warm start
    from it keeps.
    """

    centre: list[float]
    scale: list[float]
    numbers: list[int] = []
    clip: float | None = None
    # The piecewise-linear encoding: each input rises between two values of a column, and is flat elsewhere.
    ramps: list[tuple[int, float, float]] = []
    ramp_height: float = 1
    flags: list[tuple[int, int]] = []  # The one-hot encoding: each input is 1 where a column has this value.
    gaps: list[int] = []  # Columns that have a missing indicator.
    target_centre: float = 0
    target_scale: float = 1

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.ramps) + len(self.flags) + len(self.gaps)

    @property
    def is_constant(self) -> bool:
        """Whether every row gives the same inputs."""
        return not self.flags and not self.gaps and not any(self.scale)

    def write(self, graph: GraphWriter) -> str:
        """Add the nodes to a graph. They centre in float64, as float32 cannot tell one timestamp from the next."""
        missing = graph.add("IsNaN", INPUT)
        scaled = graph.add("Sub", INPUT, np.array(self.centre, np.float64))
        if set(self.scale) != {1}:
            scaled = graph.add("Mul", scaled, np.array(self.scale, np.float64))
        scaled = graph.add("Where", missing, np.float64(0), scaled)
        single = graph.cast(scaled, np.float32)
        blocks = []
        if self.numbers:
            blocks.append(self._write_numbers(graph, single))
        if self.ramps:
            blocks.append(self._write_piecewise_linear(graph, scaled))
        if self.flags:
            blocks.append(self._write_one_hot(graph, single))
        if self.gaps:
            blocks.append(graph.add("Gather", graph.cast(missing, np.float32), self.gaps, axis=1))
        if len(blocks) == 1:
            return blocks[0]
        return graph.add("Concat", *blocks, axis=1)

    def _write_numbers(self, graph: GraphWriter, tensor: str) -> str:
        if len(self.numbers) < len(self.centre):
            tensor = graph.add("Gather", tensor, self.numbers, axis=1)
        if self.clip:
            tensor = graph.add("Clip", tensor, np.float32(-self.clip), np.float32(self.clip))
        return tensor

    def _write_piecewise_linear(self, graph: GraphWriter, tensor: str) -> str:
        columns, lows, highs = map(np.array, zip(*self.ramps, strict=True))
        height = self.ramp_height
        slopes = _selection(len(self.centre), columns) * 2 * height / (highs - lows)
        offsets = -height * (highs + lows) / (highs - lows)
        lines = graph.cast(graph.add("Gemm", tensor, slopes, offsets), np.float32)
        return graph.add("Clip", lines, np.float32(-height), np.float32(height))

    def _write_one_hot(self, graph: GraphWriter, tensor: str) -> str:
        columns, values = map(np.array, zip(*self.flags, strict=True))
        codes = graph.add("Gather", tensor, columns, axis=1)
        return graph.cast(graph.add("Equal", codes, values.astype(np.float32)), np.float32)


class Preprocessor:
    """Runs the preprocessing on encoded rows."""

    def __init__(self, preprocessing: Preprocessing, features: list[Feature]) -> None:
        graph = GraphWriter(len(preprocessing.centre))
        inputs = Output(preprocessing.write(graph), "inputs", preprocessing.width, np.float32)
        self._session = Session(graph.finish([inputs]))
        self._dates = calendar.date_columns(features)
        self.width = preprocessing.width

    def __call__(self, rows: Array) -> Array:
        inputs = np.empty((len(rows), self.width), np.float32)
        for start in range(0, len(rows), _PASS_ROWS):
            piece = slice(start, start + _PASS_ROWS)
            inputs[piece] = self._session.run(calendar.with_calendar(rows[piece], self._dates))[0]
        return inputs


def fit_preprocessing(rows: Array, columns: list[InputColumn]) -> Preprocessing:
    """Learn the preprocessing from training rows, as the graph takes them. Each number stays one scaled input."""
    result = Preprocessing(centre=[0] * len(columns), scale=[0] * len(columns))
    for index, (column, values) in enumerate(zip(columns, rows.T, strict=True)):
        if column.kind == "unused":
            continue
        present = values[~np.isnan(values)]
        if 0 < len(present) < len(values):
            result.gaps.append(index)
        if column.kind == "category":
            # Codes start at 1, so that an unseen category and a missing value, both 0, are all zeros in one-hot.
            result.centre[index] = -1
            result.scale[index] = 1
            result.flags += [(index, code + 1) for code in _common_codes(present, len(rows))]
            continue
        result.numbers.append(index)
        if len(present) and present.min() < present.max():  # A constant column keeps a scale of 0, and has no effect.
            result.centre[index] = float(present.mean())
            result.scale[index] = float(1 / present.std())
    return result


def _common_codes(codes: Array, rows: int) -> list[int]:
    min_count = 2
    if rows <= _TINY_TABLE_ROWS:
        min_count = 1
    counts = np.bincount(codes[codes >= 0].astype(np.int64))
    common = np.argsort(-counts, kind="stable")[:MAX_ONE_HOT]
    return sorted(int(code) for code in common if counts[code] >= min_count)


def _selection(count: int, columns: Array) -> Array:
    return np.asarray(np.arange(count)[:, None] == columns, np.float64)
