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
    predictions = np.array(fields["predictions"])
    if "classes" in fields:
        predictions = predictions == fields["classes"][1]
    return Answer(np.array(fields["probabilities"], float), predictions)


def _tf_request(model: str, rows: Array) -> Request:
    return Request(f"/v1/models/{model}:predict", json.dumps({"instances": rows.tolist()}).encode())


def _tf_answer(reply: Reply) -> Answer:
    return Answer(np.ravel(json.loads(reply.body)["predictions"]))


def _open_request(model: str, rows: Array) -> Request:
    tensor = {"name": "rows", "shape": rows.shape, "datatype": "FP32", "data": rows.ravel().tolist()}
    return Request(f"/v2/models/{model}/infer", json.dumps({"inputs": [tensor]}).encode())


def _open_answer(reply: Reply) -> Answer:
    return Answer(np.ravel(json.loads(reply.body)["outputs"][0]["data"]))


def _binary_request(model: str, rows: Array) -> Request:
    data = rows.astype("<f4").tobytes()
    tensor = {"name": "rows", "shape": rows.shape, "datatype": "FP32", "parameters": {"binary_data_size": len(data)}}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return Request(f"/v2/models/{model}/infer", head + data, {"Inference-Header-Content-Length": str(len(head))})


def _binary_answer(reply: Reply) -> Answer:
    return Answer(
        np.frombuffer(reply.body[int(reply.headers["inference-header-content-length"]) :], "<f4").astype(float)
    )


PREDICT = Protocol(_predict_request, _predict_answer)
TF_SERVING = Protocol(_tf_request, _tf_answer)
OPEN_INFERENCE = Protocol(_open_request, _open_answer)
BINARY = Protocol(_binary_request, _binary_answer)
