"""The codec of POST /predict: bytes to rows, and answers to bytes."""

from typing import Any

import numpy as np

from app.api.guard import RequestHeaders
from app.api.json_body import check_rows, read_object, read_rows
from app.api.replies import JSON, Reply, dumps
from app.errors import InputError, show, show_all
from app.inference.encoder import Warnings
from app.inference.model import Model, Result
from app.inference.session import Array
from app.settings import Settings

FIELDS = ("instances", "model", "version", "threshold")
MOST_WARNINGS = 10
_BULK = ("instances",)
_FIELDS = frozenset(FIELDS)


class PredictCall:
    """One request. Making it checks all that can be checked without the model."""

    __slots__ = ("_body", "_instances", "model", "threshold", "version", "warnings")
    model: str | None
    version: int | str | None
    threshold: float | None

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings) -> None:
        fields = read_object(body, _BULK, read_rows, settings.max_rows)
        if not _FIELDS.issuperset(fields):
            unknown = show_all(key for key in fields if key not in _FIELDS)
            raise InputError(f"unknown field {unknown}; the fields are {show_all(FIELDS)}", "unknown_field")
        self._body = body
        instances = fields.get("instances")
        self._instances: Any = instances
        self.model = model = fields.get("model")
        self.version = version = fields.get("version")
        self.threshold = threshold = fields.get("threshold")
        self.warnings: Warnings = {}
        if type(instances) is np.ndarray and instances.ndim == 1:
            self._instances = instances = instances[:1].tolist()  # Numbers where rows belong: the first is refused.
        if type(instances) is not np.ndarray:
            if type(instances) is not list:
                got = show(instances) if "instances" in fields else "no such field"
                raise InputError(f'"instances" must be a list of rows, got {got}', "invalid_field")
            if not instances:
                raise InputError('"instances" is empty: send at least one row', "no_rows")
        check_rows(len(instances), settings.max_rows)
        if model is not None and type(model) is not str:
            raise InputError(f'"model" must be a name, got {show(model)}', "invalid_field")
        if version is not None and type(version) is not int:
            raise InputError(f'"version" must be a whole number, got {show(version)}', "invalid_field")
        if threshold is not None and not (type(threshold) in (float, int) and 0 <= threshold <= 1):
            raise InputError(f'"threshold" must be a number from 0 to 1, got {show(threshold)}', "invalid_field")

    def rows(self, model: Model) -> Array:
        if self.threshold is not None and model.decider.task != "binary":
            raise InputError(
                f'"threshold" is for binary models, and {show(model.name)} is {model.decider.task}', "invalid_field"
            )
        encoder, instances, body = model.encoder, self._instances, self._body
        if type(instances) is np.ndarray:
            if instances.shape[1] != encoder.width:
                raise encoder.misfit(instances[0].tolist(), 1)
            if encoder.numeric:
                return instances
            # Read again, since float64 rounds a long integer.
            instances = read_object(body)["instances"]
        return encoder.encode(instances, self.warnings)

    def reply(self, model: Model, result: Result, start: int, stop: int) -> Reply:
        decider, threshold = model.decider, self.threshold
        values = (result if result.aligned else result.whole()).values[start:stop]
        predictions = result.predictions[start:stop] if threshold is None else decider.predictions(values, threshold)
        reply: dict[str, Any] = {"model": model.name, "version": model.version, "predictions": predictions}
        if decider.classes is not None:
            reply["probabilities"] = values
            reply["classes"] = decider.classes
            if decider.threshold is not None:
                reply["threshold"] = decider.threshold if threshold is None else threshold
        if self.warnings:
            reply["warnings"] = list(self.warnings.values())[:MOST_WARNINGS]
        return 200, JSON, dumps(reply)
