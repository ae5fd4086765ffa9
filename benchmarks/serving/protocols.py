"""How to ask a server about some rows, and how to read its reply."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from benchmarks.serving.networks import Array


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)  # Names are in lower case.


@dataclass(frozen=True)
class Answer:
    probabilities: Array
    predictions: Array | None = None  # None in a protocol that returns no decisions.


@dataclass(frozen=True)
class Protocol:
    request: Callable[[str, Array], Request]  # From a model's name and rows.
    answer: Callable[[Reply], Answer]


def _predict_request(model: str, rows: Array) -> Request:
    return Request("/predict", json.dumps({"model": model, "instances": rows.tolist()}).encode())


def _predict_answer(reply: Reply) -> Answer:
    fields = json.loads(reply.body)
    return Answer(np.array(fields["probabilities"], float), np.array(fields["predictions"]))


PREDICT = Protocol(_predict_request, _predict_answer)
