"""The codec of POST /predict: bytes to rows, and answers to bytes."""

from collections.abc import Iterator
from typing import Any, Protocol

from denserve_serving.errors import InputError, show
from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.encoder import Rows, Warnings
from denserve_serving.inference.model import Model, Result
from denserve_serving.inference.prediction_intervals import check_level, conformal_of, intervals_around
from denserve_serving.protocols.envelope import Envelope, read_envelope
from denserve_serving.protocols.json_writer import Writer, dumps, dumps_in_pieces
from denserve_serving.protocols.replies import JSON, Reply, RequestHeaders
from denserve_serving.runtime.session import Array
from denserve_serving.settings import Settings

MAX_WARNINGS = 10


class SentRows(Protocol):
    """A request's rows, before the model is known. `Query` says what its methods are for."""

    def encode(self, model: Model, warnings: Warnings, allowance: Allowance) -> Rows: ...

    def each_row(self, allowance: Allowance) -> Iterator[Any]: ...

    def sent_rows(self, model: Model) -> Iterator[Any] | None: ...


class PredictCodec:
    """Reads one request to /predict, and writes its reply."""

    __slots__ = ("_instances", "interval", "model", "threshold", "version", "warnings")
    _instances: SentRows
    model: str | None
    version: int | str | None
    threshold: float | None
    interval: float | None
    decoded_bytes = 0

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings, allowance: Allowance) -> None:
        envelope, self._instances = read_envelope(body, allowance, settings.max_rows)
        self._check(envelope)

    def _check(self, envelope: Envelope) -> None:
        self.model = model = envelope.model
        self.version = version = envelope.version
        self.threshold = threshold = envelope.threshold
        self.interval = interval = envelope.interval
        if model is not None and type(model) is not str:
            raise InputError(f'"model" must be a name, got {show(model)}', "invalid_field")
        if version is not None and type(version) is not int:
            raise InputError(f'"version" must be a whole number, got {show(version)}', "invalid_field")
        if threshold is not None and not (type(threshold) in (float, int) and 0 <= threshold <= 1):
            raise InputError(f'"threshold" must be a number from 0 to 1, got {show(threshold)}', "invalid_field")
        if interval is not None:
            check_level(interval, '"interval"')
        self.warnings: Warnings = {}

    def rows(self, model: Model, allowance: Allowance) -> Rows:
        if self.threshold is not None and model.decider.task != "binary":
            raise InputError(
                f'"threshold" is for binary models, and {show(model.name)} is {model.decider.task}', "invalid_field"
            )
        if self.interval is not None:
            conformal_of(model, self.interval)
        return self._instances.encode(model, self.warnings, allowance)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        return self._instances.each_row(allowance)

    def sent_rows(self, model: Model) -> Iterator[Any] | None:
        return self._instances.sent_rows(model)

    def reply(self, model: Model, result: Result, start: int, stop: int, write: Writer = dumps) -> Reply:
        if not result.aligned:
            result = result.whole()
        decider = model.decider
        threshold = self.threshold
        values = result.values[start:stop]
        if threshold is None:
            threshold = decider.threshold  # It is None where the graph's own label decided.
            predictions = result.predictions[start:stop]
        else:
            predictions = decider.predictions(values, threshold)
        fields: dict[str, Any] = {"model": model.name, "version": model.version, "predictions": predictions}
        if decider.classes is not None:
            fields["probabilities"] = values
            fields["classes"] = decider.classes
            if decider.task == "binary":
                fields["threshold"] = threshold
        if self.interval is not None:
            conformal = conformal_of(model, self.interval)
            noise = result.noise_at(slice(start, stop))
            fields["intervals"] = intervals_around(values, noise, conformal, self.interval)
        if self.warnings:
            fields["warnings"] = list(self.warnings.values())[:MAX_WARNINGS]
        return Reply(200, JSON, write(fields))


class ExplainCodec(PredictCodec):
    """Adds explanations to the reply. The gateway calls `explain` before the rows join a pass."""

    __slots__ = ("explanations",)

    def explain(self, model: Model, rows: Array, allowance: Allowance) -> None:
        from denserve_serving.inference.explanations import explain  # It needs protobuf, which serving does not.

        self.explanations = dumps_in_pieces(explain(model, rows, allowance))

    def reply(self, model: Model, result: Result, start: int, stop: int, write: Writer = dumps) -> Reply:
        reply = super().reply(model, result, start, stop, write)
        reply.body = b"".join([reply.body[:-1], b',"explanations":', self.explanations, b"}"])
        return reply
