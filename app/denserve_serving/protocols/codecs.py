"""What a codec is, and which one a path gets."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.model import Model, Result
from denserve_serving.protocols.invocations import InvocationsCodec
from denserve_serving.protocols.json_writer import Writer
from denserve_serving.protocols.native import ExplainCodec, PredictCodec
from denserve_serving.protocols.open_inference import OpenInferenceCodec
from denserve_serving.protocols.replies import Reply, RequestHeaders
from denserve_serving.protocols.tf_serving import TfServingCodec
from denserve_serving.scheduling.records import Query
from denserve_serving.settings import Settings


class Codec(Query, Protocol):
    """Reads one request in one protocol, and writes its reply."""

    @property
    def decoded_bytes(self) -> int:
        """An estimate of the memory that it holds beside the body and the encoded rows."""

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings, allowance: Allowance) -> None:
        """Decode the body, and check all that needs no model."""

    def reply(self, model: Model, result: Result, start: int, stop: int, write: Writer = ...) -> Reply:
        """Write the reply from the rows `start` to `stop` of a pass."""


@dataclass(frozen=True, slots=True)
class Route:
    path: str
    protocol: str
    codec: type[Codec]
    invalid_status: int  # For input that is readable, but wrong.
    model: str | None = None
    version: int | str | None = None


NATIVE = Route("/predict", "predict", PredictCodec, 422)
EXPLAIN = Route("/explain", "explain", ExplainCodec, 422)
INVOCATIONS = Route("/invocations", "invocations", InvocationsCodec, 400)
_MODEL = r"/models/(?P<model>[^/:?%#]{1,200})(?:/versions/(?P<version>[0-9]{1,18})"
_TF = re.compile(rf"/v1{_MODEL}|/labels/(?P<label>[^/:?%#]{{1,200}}))?:predict")
_OPEN = re.compile(rf"/v2{_MODEL})?/infer")


@lru_cache(maxsize=256)
def find_route(path: str) -> Route | None:
    """Return the route of a POST that asks for predictions, or None for any other path."""
    for route in (NATIVE, EXPLAIN, INVOCATIONS):
        if path == route.path:
            return route
    if found := _TF.fullmatch(path):
        return Route(path, "tf_serving", TfServingCodec, 400, found["model"], _version(found))
    if found := _OPEN.fullmatch(path):
        return Route(path, "open_inference", OpenInferenceCodec, 400, found["model"], _version(found))
    return None


def _version(found: re.Match[str]) -> int | str | None:
    if found["version"]:
        return int(found["version"])
    return found.groupdict().get("label")
