"""One loaded version. HTTP, file scoring, the export check and the gate all get their answers here."""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from denserve_serving.errors import DenserveError, InputError, LoadError, show
from denserve_serving.inference import calendar
from denserve_serving.inference.decisions import Decider
from denserve_serving.inference.encoder import Encoder, Warnings
from denserve_serving.inference.ranges import Ranges
from denserve_serving.inference.tensors import Signature
from denserve_serving.inference.typed_rows import TypedRows
from denserve_serving.runtime.providers import runtime_cause
from denserve_serving.runtime.session import Array, Session, Tensor
from denserve_serving.store.manifest import Cell, Manifest

logger = logging.getLogger("denserve")

# The most rows in one forward pass, which bounds the memory of its hidden layers.
PASS_ROWS = 4096
_NOTHING = np.empty(0)


@dataclass(frozen=True)
class Placement:
    """Where a model's passes run: on `gpu` from `crossover_rows` rows up, and otherwise on the CPU."""

    reason: str = "the CPU was asked for"
    gpu: Session | None = None
    crossover_rows: int | None = None
    required: bool = False  # Whether a pass that fails on the GPU fails, in place of running on the CPU.

    @property
    def device(self) -> Literal["cuda", "cpu"]:
        return "cpu" if self.gpu is None else "cuda"


@dataclass(slots=True)
class Result:
    """One forward pass. A caller's share is a range of its rows, and must go through `Model.check` before use."""

    rows: Array
    outputs: list[Array]
    values: Array
    predictions: Array
    suspect: Array | None  # Rows with an input out of range or an output that is not finite; None if there are none.
    aligned: bool = True  # Whether every output has a line a row. If not, the result cannot be shared out.
    gpu_rows: int = 0  # How many of the rows ran on the GPU: all or none, unless passes were joined.
    graph_picks: Array | None = None  # Each row's index into the classes, where the graph's own label decides.
    noise: Array | None = None  # How far off each answer tends to be, where the graph says.

    def graph_picks_at(self, rows: slice | Array) -> Array | None:
        if self.graph_picks is None:
            return None
        return self.graph_picks[rows]

    def noise_at(self, rows: slice) -> Array | None:
        if self.noise is None:
            return None
        return self.noise[rows]

    def size_bytes(self, count: int) -> int:
        """Return the share of its memory that is for `count` of its rows."""
        total = self.rows.nbytes + self.values.nbytes + sum(output.nbytes for output in self.outputs)
        return total * count // len(self.rows)

    def whole(self) -> Result:
        """Return itself, or raise unless it has an answer for each row."""
        if len(self.values) != len(self.rows):
            raise InputError("the model does not give one answer for each row: send one row a request", "model_failed")
        return self

    def part(self, start: int, stop: int) -> Result:
        cut = slice(start, stop)
        outputs = [output[cut] for output in self.outputs]
        suspect = None if self.suspect is None else self.suspect[cut]
        gpu_rows = min(self.gpu_rows, stop - start)
        return Result(
            self.rows[cut],
            outputs,
            self.values[cut],
            self.predictions[cut],
            suspect,
            gpu_rows=gpu_rows,
            graph_picks=self.graph_picks_at(cut),
            noise=self.noise_at(cut),
        )

    @classmethod
    def join(cls, rows: Array, parts: list[Result]) -> Result:
        """Make one result of passes over consecutive pieces of `rows`."""
        suspect = np.zeros(len(rows), bool)
        start = 0
        for part in parts:
            if part.suspect is not None:
                suspect[start : start + len(part.rows)] = part.suspect
            start += len(part.rows)
        graph_picks = [part.graph_picks for part in parts if part.graph_picks is not None]
        noise = [part.noise for part in parts if part.noise is not None]
        return cls(
            rows,
            [np.concatenate(pieces) for pieces in zip(*(part.outputs for part in parts), strict=True)],
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.predictions for part in parts]),
            suspect if suspect.any() else None,
            gpu_rows=sum(part.gpu_rows for part in parts),
            graph_picks=np.concatenate(graph_picks) if graph_picks else None,
            noise=np.concatenate(noise) if noise else None,
        )


class Model:
    """A loaded version, which any thread may use.

    Only its placement ever changes: to the CPU, after a failure on the GPU.
    """

    def __init__(self, name: str, version: int, manifest: Manifest, session: Session) -> None:
        self.name = name
        self.version = version
        self.manifest = manifest
        self.session = session
        self.placement = Placement()
        self._dates = calendar.date_columns(manifest.features)
        names = [tensor.name for tensor in session.outputs]
        if session.width != len(manifest.features) + len(self._dates) * len(calendar.PARTS):
            raise LoadError(f"the graph takes {session.width} values a row, which does not fit its manifest")
        for output in (manifest.output, manifest.label_output, manifest.noise_output):
            if output is not None and output not in names:
                raise LoadError(f"the graph has no output {show(output)}, which its manifest names")
        self.encoder = Encoder.for_model(manifest, session)
        self.decider = Decider(manifest, manifest.output in session.traits.bounded)
        self.signature = Signature(manifest, session, self.encoder)
        self._ranges = Ranges(self.encoder)
        self._places = {name: index for index, name in enumerate(names)}
        self._answering = list(range(len(names)))
        if manifest.output is not None:
            self._answering = [names.index(manifest.output)]
        self._label_place: int | None = None
        if manifest.label_output is not None:
            self._label_place = names.index(manifest.label_output)
        self._noise_place: int | None = None
        if manifest.noise_output is not None:
            self._noise_place = names.index(manifest.noise_output)
        # What other servers' protocols show. Their clients expect the same outputs of every version.
        self.outputs = [tensor for tensor in session.outputs if tensor.name != manifest.noise_output]

    @cached_property
    def typed_rows(self) -> TypedRows | None:
        """The quick decoder of JSON rows. It takes some milliseconds to make, so first ask for it off the loop."""
        return TypedRows.of(self.encoder)

    def placed(self, placement: Placement) -> Model:
        """Return a copy whose passes run where `placement` says."""
        model = copy.copy(self)
        model.placement = placement
        return model

    def run(self, rows: Array) -> Result:
        """Run one forward pass over encoded rows, which may come from many callers if the session is independent."""
        count = len(rows)
        suspect = self._ranges.suspect_rows(rows)
        fed = rows
        if suspect is not None:
            fed = self._ranges.without_overflows(rows)
        outputs, gpu_rows = self._forward(self.with_calendar(fed))
        aligned = True
        for output in outputs:
            if output.shape[:1] != (count,):
                aligned = False
        answering = [outputs[index] for index in self._answering]
        if not aligned and count > 1 and any(output.shape[:1] != (count,) for output in answering):
            return Result(rows, outputs, _NOTHING, _NOTHING, suspect, aligned=False, gpu_rows=gpu_rows)
        values = self.decider.values(answering, count)
        graph_picks = None
        if self._label_place is not None:
            graph_picks = self.decider.read_labels(outputs[self._label_place])
            if len(graph_picks) != count or graph_picks.min() < 0:
                raise InputError(
                    "the model's label output does not give one of its classes for each row", "model_failed"
                )
        finite = _finite_cells(values)
        if np.count_nonzero(finite) != finite.size:
            not_finite = np.asarray(~finite.reshape(count, -1).all(axis=1))
            suspect = not_finite if suspect is None else suspect | not_finite
        predictions = self.decider.predictions(values, None, graph_picks)
        noise = None
        if self._noise_place is not None:
            noise = outputs[self._noise_place][:, 0]
        return Result(rows, outputs, values, predictions, suspect, aligned, gpu_rows, graph_picks, noise)

    def _forward(self, rows: Array) -> tuple[list[Array], int]:
        """Return the graph's outputs, and how many rows ran on the GPU."""
        placement = self.placement
        gpu_failure = None
        if placement.gpu is not None and len(rows) >= (placement.crossover_rows or 0):
            try:
                return placement.gpu.run(rows), len(rows)
            except Exception as error:
                gpu_failure = runtime_cause(error)
            if placement.required:
                raise DenserveError(f"the model cannot compute these rows: {gpu_failure}", "model_failed")
        try:
            outputs = self.session.run(rows)
        except Exception as error:  # The graph passed its checks at load, which leaves the rows to blame.
            raise InputError(f"the model cannot compute these rows: {runtime_cause(error)}", "model_failed") from None
        if gpu_failure is not None:
            self.placement = Placement(f"a pass failed on the GPU: {gpu_failure}")
            logger.error("model %s version %d moves to the CPU: %s", show(self.name), self.version, gpu_failure)
        return outputs, 0

    def with_calendar(self, rows: Array) -> Array:
        """Return encoded rows as the graph takes them."""
        if not self._dates:
            return rows
        return calendar.with_calendar(rows, self._dates)

    def check(self, result: Result, start: int, stop: int, warnings: Warnings, first_row: int = 1) -> None:
        """Refuse one caller's share of a result, or add to its warnings."""
        if result.suspect is None or not result.suspect[start:stop].any():
            return
        self._ranges.check(result.rows[start:stop], warnings, first_row)
        not_finite = np.argwhere(~_finite_cells(result.values[start:stop]))
        if len(not_finite):
            raise _not_finite(f"row {first_row + not_finite[0, 0]}: the model's output")

    def tensors(self, result: Result, start: int, stop: int, wanted: list[Tensor]) -> list[tuple[str, Array]]:
        """Return one caller's share of the graph's own outputs, each with its name."""
        found = []
        for tensor in wanted:
            output = result.outputs[self._places[tensor.name]]
            if result.aligned:
                output = output[start:stop]
            # `check` has seen the answering output, unless only a part of it answers.
            seen = (
                result.aligned and tensor.name == self.manifest.output and output.size == result.values[start:stop].size
            )
            if not seen and not _finite_cells(output).all():
                raise _not_finite(f"the model's output {show(tensor.name)}")
            found.append((tensor.name, output))
        return found

    def predict(self, rows: Array, warnings: Warnings | None = None, first_row: int = 1) -> Result:
        """Compute and check, on this thread, the answers for rows that have nothing to do with each other."""
        if warnings is None:
            warnings = {}
        size = PASS_ROWS if self.session.independent else 1
        parts = []
        for at in range(0, len(rows), size):
            part = self.run(rows[at : at + size]).whole()
            part.outputs = []  # They need not have a line a row, and could then not be joined.
            parts.append(part)
        result = Result.join(rows, parts)
        self.check(result, 0, len(rows), warnings, first_row)
        return result

    def answer(self, rows: Sequence[Any]) -> Result:
        """Encode rows as a caller would send them, and `predict`."""
        return self.predict(self.encoder.encode(rows, {}))

    def typical_row(self) -> list[Cell]:
        """Return a synthetic row from summary figures, for examples and warm-ups."""
        return [
            column.write(column.feature.summary.typical if column.feature.summary else 1.0)
            for column in self.encoder.columns
        ]


def _finite_cells(values: Array) -> Array:
    if values.dtype.kind != "O":
        is_finite: Array = np.isfinite(values)
        return is_finite
    cells = [not isinstance(cell, float) or math.isfinite(cell) for cell in values.flat]
    return np.array(cells, bool).reshape(values.shape)


def _not_finite(what: str) -> InputError:
    return InputError(
        f"{what} is not finite, or is no probability; a value may be too large for it", "output_not_finite"
    )
