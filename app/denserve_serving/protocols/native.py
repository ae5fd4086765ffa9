"""The codec of POST /predict: bytes to rows, and answers to bytes."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.encoder import Warnings
from denserve_serving.inference.model import Model, Result
from denserve_serving.inference.prediction_intervals import check_level, conformal_of, intervals_around
from denserve_serving.protocols.json_body import (
    MARKER,
    Fields,
    check_rows,
    flat_numbers,
    marked,
    read_object,
    read_rows,
)
from denserve_serving.protocols.replies import JSON, Reply, RequestHeaders, dumps
from denserve_serving.runtime.session import Array
from denserve_serving.settings import Settings

FIELDS = ("instances", "model", "version", "threshold", "interval")
MAX_WARNINGS = 10
_BULK = ("instances",)
_ONE_ROW_BYTES = 1 << 15
_FRAME_BYTES = 256
_BRACKET = ord("[")  # Bytes are searched for a number much faster than for other bytes.
_MIN_TEXTS = 8
_MAX_TEXTS = 512
_PLACEHOLDER = orjson.Fragment(b"[\0]")
_FIELDS = frozenset(FIELDS)


class _Choices(NamedTuple):
    model: str | None
    version: int | None
    threshold: float | None
    interval: float | None


class PredictCodec:
    """Reads one request to /predict, and writes its reply."""

    __slots__ = ("_body", "_instances", "interval", "model", "threshold", "version", "warnings")
    model: str | None
    version: int | str | None
    threshold: float | None
    interval: float | None

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings) -> None:
        self._body = body
        self.warnings: Warnings = {}
        if len(body) < _ONE_ROW_BYTES:
            # One row of numbers. The text round it rarely changes, so that is read once.
            before, _, rest = body.partition(b"[[")
            row, _, after = rest.rpartition(b"]]")
            choices = _BRACKET not in row and len(body) - len(row) < _FRAME_BYTES and _choices_round(before, after)
            if choices and (numbers := flat_numbers(b"[%b]" % row)) is not None:
                self.model, self.version, self.threshold, self.interval = choices
                self._instances: Any = numbers
                return
        fields = read_object(body, _BULK, read_rows, settings.max_rows)
        self.model, self.version, self.threshold, self.interval = _choices(fields)
        self._instances = instances = fields.get("instances")
        if type(instances) is not np.ndarray:
            if type(instances) is not list:
                got = show(instances) if "instances" in fields else "no such field"
                raise InputError(f'"instances" must be a list of rows, got {got}', "invalid_field")
            if not instances:
                raise InputError('"instances" is empty: send at least one row', "no_rows")
        elif instances.ndim == 1:
            self._instances = instances[:1].tolist()  # Numbers where rows belong: the first is refused.
        check_rows(len(self._instances), settings.max_rows)

    def rows(self, model: Model) -> Array:
        if self.threshold is not None and model.decider.task != "binary":
            raise InputError(
                f'"threshold" is for binary models, and {show(model.name)} is {model.decider.task}', "invalid_field"
            )
        if self.interval is not None:
            conformal_of(model, self.interval)
        encoder = model.encoder
        instances = self._instances
        if type(instances) is np.ndarray:
            if instances.shape[1] != encoder.width:
                raise encoder.invalid_row_error(instances[0].tolist(), 1)
            if encoder.numeric:
                return instances
            # Read again, since float64 rounds a long integer.
            instances = self._instances = read_object(self._body)["instances"]
        return encoder.encode(instances, self.warnings)

    def sent_rows(self) -> list[Any] | None:
        if type(self._instances) is list:
            return self._instances
        return None

    def reply(self, model: Model, result: Result, start: int, stop: int) -> Reply:
        threshold = self.threshold
        if (
            stop - start == 1
            and threshold is None
            and not self.warnings
            and (texts := result.texts or _texts(model, result))
        ):
            return Reply(200, JSON, texts[start])
        if not result.aligned:
            result = result.whole()
        values = result.values[start:stop]
        if threshold is None:
            predictions = result.predictions[start:stop]
        else:
            predictions = model.decider.predictions(values, threshold)
        intervals = None
        if self.interval is not None:
            conformal = conformal_of(model, self.interval)
            intervals = intervals_around(values, result.noise_at(slice(start, stop)), conformal, self.interval)
        return Reply(200, JSON, _write(model, predictions, values, threshold, self.warnings, intervals))


class ExplainCodec(PredictCodec):
    """Adds explanations to the reply. The gateway calls `explain` before the rows join a pass."""

    __slots__ = ("_explanations",)

    def explain(self, model: Model, rows: Array) -> None:
        from denserve_serving.inference.explanations import explain  # It needs protobuf, which serving does not.

        self._explanations = dumps(explain(model, rows))

    def reply(self, model: Model, result: Result, start: int, stop: int) -> Reply:
        reply = super().reply(model, result, start, stop)
        reply.body = b'%b,"explanations":%b}' % (reply.body[:-1], self._explanations)
        return reply


def _choices(fields: Fields) -> _Choices:
    """Check the fields other than the rows, and return them."""
    if not _FIELDS.issuperset(fields):
        unknown = show_all(key for key in fields if key not in _FIELDS)
        raise InputError(f"unknown field {unknown}; the fields are {show_all(FIELDS)}", "unknown_field")
    model = fields.get("model")
    version = fields.get("version")
    threshold = fields.get("threshold")
    if model is not None and type(model) is not str:
        raise InputError(f'"model" must be a name, got {show(model)}', "invalid_field")
    if version is not None and type(version) is not int:
        raise InputError(f'"version" must be a whole number, got {show(version)}', "invalid_field")
    if threshold is not None and not (type(threshold) in (float, int) and 0 <= threshold <= 1):
        raise InputError(f'"threshold" must be a number from 0 to 1, got {show(threshold)}', "invalid_field")
    interval = fields.get("interval")
    if interval is not None:
        check_level(interval, '"interval"')
    return _Choices(model, version, threshold, interval)


@lru_cache(maxsize=256)
def _choices_round(before: bytes, after: bytes) -> _Choices | None:
    """Read the text round one row. Return None unless it is valid, and the row stood where "instances" belongs."""
    try:
        fields = read_object(marked(before, after))
        return _choices(fields) if fields.get("instances") == MARKER else None
    except InputError:
        return None


def _write(
    model: Model,
    predictions: Any,
    values: Any,
    threshold: float | None,
    warnings: Warnings,
    intervals: Array | None = None,
) -> bytes:
    decider = model.decider
    reply = {"model": model.name, "version": model.version, "predictions": predictions}
    if decider.classes is not None:
        reply["probabilities"] = values
        reply["classes"] = decider.classes
        if decider.task == "binary":  # The threshold is null where the graph's own label decided.
            reply["threshold"] = decider.threshold if threshold is None else threshold
    if intervals is not None:
        reply["intervals"] = intervals
    if warnings:
        reply["warnings"] = list(warnings.values())[:MAX_WARNINGS]
    return dumps(reply)


def _texts(model: Model, result: Result) -> list[bytes] | None:
    """Write each row's reply, were it a request of its own. For a pass of lone rows, that beats one at a time."""
    if model.decider.task != "binary" or not result.aligned or not _MIN_TEXTS <= len(result.values) <= _MAX_TEXTS:
        return None
    frames = [_write(model, [label], _PLACEHOLDER, None, {}).split(b"\0") for label in model.decider.classes or ()]
    probabilities = dumps(result.values)[1:-1].split(b",")
    picks = model.decider.picks(result.values, None, result.graph_picks).tolist()
    result.texts = [text.join(frames[pick]) for text, pick in zip(probabilities, picks, strict=True)]
    return result.texts
