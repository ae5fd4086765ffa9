"""One loaded version. HTTP, file scoring, the export check and the gate all get their answers here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.errors import DenserveError, InputError, LoadError, show
from app.inference import calendar
from app.inference.decisions import Decider
from app.inference.encoder import Encoder, Warnings
from app.inference.ranges import Ranges
from app.inference.session import Array, Session, runtime_cause
from app.store.manifest import Cell, Manifest

# The most rows in one forward pass, which bounds the memory of its hidden layers.
PASS_ROWS = 4096
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(slots=True)
class Result:
    """One forward pass. A caller's share is a range of its rows, and must go through `Model.check` before use."""

    rows: Array
    outputs: list[Array]
    values: Array
    predictions: Array
    odd: Array | None  # Rows with an input out of range or an output that is not finite; None if there are none.

    def part(self, start: int, stop: int) -> "Result":
        cut = slice(start, stop)
        outputs = [output[cut] for output in self.outputs]
        odd = None if self.odd is None else self.odd[cut]
        return Result(self.rows[cut], outputs, self.values[cut], self.predictions[cut], odd)

    @classmethod
    def join(cls, rows: Array, parts: list["Result"]) -> "Result":
        """One result from passes over consecutive pieces of `rows`."""
        odd = np.concatenate([np.zeros(len(part.rows), bool) if part.odd is None else part.odd for part in parts])
        return cls(
            rows,
            [np.concatenate(pieces) for pieces in zip(*(part.outputs for part in parts), strict=True)],
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.predictions for part in parts]),
            odd if odd.any() else None,
        )


class Model:
    """Never changes once made, so any thread may use it."""

    def __init__(self, name: str, version: int, manifest: Manifest, session: Session) -> None:
        self.name, self.version, self.manifest, self.session = name, version, manifest, session
        self.encoder = Encoder(manifest.features)
        self.decider = Decider(manifest)
        self._dates = calendar.date_columns(manifest.features)
        outputs = [tensor.name for tensor in session.outputs]
        if session.width != self.encoder.width + len(self._dates) * len(calendar.PARTS):
            raise LoadError(f"the graph takes {session.width} values a row, which does not fit its manifest")
        if manifest.output not in outputs:
            raise LoadError(f"the graph has no output {show(manifest.output)}, which its manifest names")
        self._output = outputs.index(manifest.output)
        # A model trained here centres its input in float64, and then computes in float32.
        largest = _FLOAT32_MAX if manifest.training else float(np.finfo(session.inputs[0].dtype).max)
        self._ranges = Ranges(self.encoder, np.full(self.encoder.width, largest))

    def run(self, rows: Array) -> Result:
        """One forward pass over encoded rows, which may come from many callers."""
        odd = self._ranges.odd_rows(rows)
        fed = rows if odd is None else self._ranges.harmless(rows)
        try:
            outputs = self.session.run(calendar.with_calendar(fed, self._dates))
        except Exception as error:
            # The graph passed its checks at load. On a CPU that leaves the rows to blame, but a GPU can itself fail.
            kind = InputError if self.session.device == "cpu" else DenserveError
            raise kind(f"the model cannot compute these rows: {runtime_cause(error)}", "model_failed") from None
        if any(output.shape[:1] != rows.shape[:1] for output in outputs):
            raise InputError("the model did not give one answer for each row", "model_failed")
        values = self.decider.values(outputs[self._output])
        finite = np.isfinite(values)
        if np.count_nonzero(finite) != finite.size:
            broken = np.asarray(~finite.reshape(len(rows), -1).all(axis=1))
            odd = broken if odd is None else odd | broken
        return Result(rows, outputs, values, self.decider.predictions(values), odd)

    def check(self, result: Result, start: int, stop: int, warnings: Warnings, first_row: int = 1) -> None:
        """Refuse one caller's share of a result, or add to its warnings."""
        if result.odd is None or not result.odd[start:stop].any():
            return
        self._ranges.check(result.rows[start:stop], warnings, first_row)
        for position in np.argwhere(~np.isfinite(result.values[start:stop]))[:1]:
            raise InputError(
                f"row {first_row + position[0]}: the model's output is not finite; a value may be too large for it",
                "output_not_finite",
            )

    def predict(self, rows: Array, warnings: Warnings | None = None, first_row: int = 1) -> Result:
        """Checked answers for one caller's encoded rows, computed on this thread."""
        result = Result.join(rows, [self.run(rows[at : at + PASS_ROWS]) for at in range(0, len(rows), PASS_ROWS)])
        self.check(result, 0, len(rows), {} if warnings is None else warnings, first_row)
        return result

    def answer(self, rows: Sequence[Any]) -> Result:
        """`predict` for rows as a caller would send them."""
        return self.predict(self.encoder.encode(rows, {}))

    def typical_row(self) -> list[Cell]:
        """A row made up from summary figures, for examples and warm-ups."""
        return [
            column.write(column.feature.summary.typical if column.feature.summary else 1.0)
            for column in self.encoder.columns
        ]
