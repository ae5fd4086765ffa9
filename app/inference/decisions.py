"""From a graph's output to probabilities and decisions."""

from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from app.inference.session import Array
from app.store.manifest import Manifest


@lru_cache(maxsize=256)
def cutoff(threshold: float, dtype: np.dtype[Any]) -> Array:
    """The least probability that is printed as `threshold` or more: float32's 0.7 lies below 0.7, and must pass it."""
    nearest = dtype.type(threshold)
    printed = float(orjson.dumps(nearest, option=orjson.OPT_SERIALIZE_NUMPY))
    return np.array(nearest if printed >= threshold else np.nextafter(nearest, dtype.type(2)))


class Decider:
    def __init__(self, manifest: Manifest) -> None:
        self.task = manifest.task
        self.threshold = manifest.threshold
        self.classes = manifest.classes
        whole = all(type(label) is int and abs(label) < 2**63 for label in self.classes or ())
        self._labels = np.array(self.classes or (), np.int64 if whole else object)
        # A graph that denserve wrote keeps its probabilities within [0, 1]; others can pass 1 by a rounding error.
        self._clip = manifest.classes is not None and manifest.training is None

    def values(self, output: Array) -> Array:
        """For each row: the positive class's probability, every class's, or the model's own number or numbers."""
        values = output if output.ndim == 2 else output.reshape(len(output), -1)
        if values.dtype == np.float16:
            values = values.astype(np.float32)
        if self.task == "binary" or values.shape[1] == 1:
            values = np.ascontiguousarray(values[:, -1])
        return np.minimum(values, 1, where=np.isfinite(values), out=values.copy()) if self._clip else values

    def picks(self, values: Array, threshold: float | None = None) -> Array:
        """Each row's class, as an index into `classes`."""
        if self.task == "multiclass":
            return np.asarray(values.argmax(axis=1))
        picks: Array = values >= cutoff(self.threshold if threshold is None else threshold, values.dtype)
        return picks.view(np.uint8)

    def predictions(self, values: Array, threshold: float | None = None) -> Array:
        return values if self.classes is None else self._labels.take(self.picks(values, threshold))
