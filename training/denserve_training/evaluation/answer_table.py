"""Lays a model's answers out as columns, alike for files, frames and the service's replies."""

from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from denserve_serving.store.manifest import Label


def answer_table(
    values: NDArray[Any],
    classes: list[Label] | None = None,
    picks: NDArray[Any] | None = None,
    intervals: NDArray[Any] | None = None,
) -> pa.Table:
    """Give `prediction`, and any probabilities or bounds. `picks` holds each row's index into `classes`."""
    if intervals is not None:
        return pa.table({"prediction": values, "lower": intervals[:, 0], "upper": intervals[:, 1]})
    if classes is None:
        if values.ndim == 1:
            return pa.table({"prediction": values})
        return pa.table({f"prediction_{number}": column for number, column in enumerate(values.T, 1)})
    labels = classes
    if {type(label) for label in classes} > {str}:  # An Arrow column cannot mix text and numbers.
        labels = [str(label) for label in classes]
    columns = {"prediction": pa.array(labels).take(picks)}
    if values.ndim == 1:
        columns["probability"] = values
    else:
        columns |= {f"probability_{label}": column for label, column in zip(classes, values.T, strict=True)}
    return pa.table(columns)
