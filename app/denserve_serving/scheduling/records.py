"""What the predictor takes, and the records that it gives to callers and observers.

They are msgspec's structs, which are made in a third of the time that a dataclass takes.
"""

from collections.abc import Iterator
from typing import Any, Protocol

from msgspec import Struct

from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.encoder import Rows, Warnings
from denserve_serving.inference.model import Model, Result


class Query(Protocol):
    """Decoded rows, and the model and version that they are for. None asks for the default."""

    model: str | None
    version: int | str | None
    threshold: float | None
    warnings: Warnings

    def rows(self, model: Model, allowance: Allowance) -> Rows:
        """Encode the rows for `model`. Any thread may call this, and again for another version."""

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        """Yield the rows one by one, as lists or dicts, for their ids. A protocol of tensors has none to yield."""

    def sent_rows(self, model: Model) -> Iterator[Any] | None:
        """Return the rows as they came, where the encoded ones would have lost something. Any thread may read them.

        Each is a dict, a list, None if nothing is lost, or the `msgspec.Raw` line of an object with just the features.
        """


class Origin(Struct):
    """How a request came. The predictor only passes it on to observers."""

    protocol: str
    path: str = ""
    request_id: bytes | None = None
    synthetic: bool = False  # Whether the rows are not real traffic, as the console's are not.
    headers: dict[bytes, bytes] = {}
    body_bytes: int = 0
    received_at: float = 0.0  # `perf_counter` at the request's last byte.


class Prediction(Struct):
    """One request's checked answer: the rows from `start` to `stop` of a forward pass."""

    model: Model
    result: Result
    start: int
    stop: int
    query: Query
    origin: Origin
    seconds: float = 0.0  # From `origin.received_at` until the caller had the answer. Only observers see it set.


class PredictionGroup(Struct):
    """Predictions for neighbouring rows of one pass, alike in protocol, threshold and being synthetic or not.

    A numpy call costs as much for one row as for 64, so observers take a group at a time.
    """

    model: Model
    result: Result
    start: int
    stop: int
    protocol: str
    threshold: float | None
    synthetic: bool
    predictions: list[Prediction]


class FailedRequest(Struct, frozen=True):
    """A request that got an error, whether or not it reached the predictor."""

    origin: Origin
    model_name: str | None  # Only ever a name in the store, so that it is safe as a label.
    code: str
    status: int
    seconds: float
