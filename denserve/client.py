"""Asks a running service about a table's rows."""

import os
import re
import time
from typing import Any, Self
from urllib.parse import quote

import httpx
import numpy as np
import orjson
import pyarrow as pa

from denserve import frames
from denserve.frames import Frame
from denserve.json_rows import has_durations, json_rows, read_for_service
from denserve.messages import warn, worded_errors
from denserve_serving.errors import DenserveError, InputError
from denserve_serving.store.manifest import Feature
from denserve_training.evaluation.answer_table import answer_table

Json = dict[str, Any]
# A request of this many cells is about a megabyte, which the service decodes without making other callers wait.
_CELLS_A_REQUEST = 40_000
_RETRIED_STATUSES = (429, 503)
_MIN_PAUSE_SECONDS = 0.05
# Without its row and its values, a warning is the same for one feature and cause in every request.
_PARTICULARS = re.compile(r'^row \d+: (feature "(?:[^"\\]|\\.)*")|"(?:[^"\\]|\\.)*"|[-+]?\d[\d.e+-]*')


class ServiceError(DenserveError):
    """The service refused a request, or could not be reached. `code` is the service's, and `status` is HTTP's."""

    def __init__(self, message: str, code: str, status: int | None = None) -> None:
        super().__init__(message, code)
        self.status = status


class Client:
    """Keeps its connections open until `close`, or the end of a `with` block. Threads may share it."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        timeout_seconds: float = 60,
        retry_seconds: float = 30,
    ) -> None:
        """`retry_seconds` is how long one request may wait, in all, for a service that asks it to try again."""
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout_seconds)
        self._retry_seconds = retry_seconds

    def predict(
        self,
        data: Frame,
        model: str | None = None,
        *,
        version: int | None = None,
        threshold: float | None = None,
        interval: float | None = None,
    ) -> Frame:
        """Return what `Model.predict` would. A large table goes in several requests, all to one version."""
        with worded_errors():
            if isinstance(data, str | os.PathLike):
                table = read_for_service(frames.to_file(data), self._features(model))
            else:
                table = frames.to_source(data)
        if not table.num_rows:
            raise InputError("the table has no rows: send at least one")
        features = self._features(model) if has_durations(table) else []
        fields = {"model": model, "version": version, "threshold": threshold}
        if interval is not None:  # An older service knows no such field.
            fields["interval"] = interval
        size = max(1, _CELLS_A_REQUEST // table.num_columns)
        pieces = []
        warnings: dict[str, str] = {}
        done = 0
        while done < table.num_rows:
            rows = json_rows(table.slice(done, size), features)
            try:
                reply = self._request("POST", "/predict", orjson.dumps(fields | {"instances": rows}))
            except ServiceError as error:
                if error.status == httpx.codes.REQUEST_ENTITY_TOO_LARGE and len(rows) > 1:
                    size = len(rows) // 2
                    continue
                raise ServiceError(_renumbered(str(error), done), error.code, error.status) from None
            # A swap or a canary must not answer part of the table.
            fields |= {"model": reply["model"], "version": reply["version"]}
            for text in reply.get("warnings", []):
                warnings.setdefault(_PARTICULARS.sub(r"\1", text), _renumbered(text, done))
            pieces.append(_answers(reply))
            done += len(rows)
        warn(list(warnings.values()))
        return frames.like(data, pa.concat_tables(pieces, promote_options="permissive"))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _features(self, model: str | None) -> list[Feature]:
        name = model or self._request("GET", "/models")["default"] or ""
        details = self._request("GET", f"/models/{quote(name, safe='')}")["feature_details"]
        return [Feature.model_validate(feature) for feature in details or []]

    def _request(self, method: str, path: str, body: bytes | None = None) -> Json:
        deadline = time.monotonic() + self._retry_seconds
        while True:
            response = self._send(method, path, body)
            if response.is_success:
                reply: Json = response.json()
                return reply
            pause = _retry_after(response)
            if pause is None or time.monotonic() + pause > deadline:
                raise _refusal(response)
            time.sleep(pause)

    def _send(self, method: str, path: str, body: bytes | None) -> httpx.Response:
        request = self._http.build_request(method, path, content=body, headers={"Content-Type": "application/json"})
        try:
            try:
                return self._http.send(request)
            except httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError:
                # The service closed an idle connection as this was sent. Asking twice changes nothing.
                return self._http.send(request)
        except httpx.TransportError as error:
            address = self._http.base_url.copy_with(userinfo=b"")
            raise ServiceError(f"{address} does not answer: {error or type(error).__name__}", "unreachable") from error


def _retry_after(response: httpx.Response) -> float | None:
    seconds = response.headers.get("Retry-After", "")
    if response.status_code not in _RETRIED_STATUSES or not seconds.isdecimal():
        return None
    return max(float(seconds), _MIN_PAUSE_SECONDS)


def _refusal(response: httpx.Response) -> ServiceError:
    try:
        body = response.json()
        return ServiceError(body["error"], body["code"], response.status_code)
    except ValueError, LookupError, TypeError:  # A proxy answered.
        return ServiceError(f"status {response.status_code}: {response.text[:200]}", "http_error", response.status_code)


def _renumbered(message: str, rows_before: int) -> str:
    """Count a message's row from the start of the table, and not from that of its request."""
    return re.sub(r"^row (\d+)", lambda found: f"row {int(found[1]) + rows_before}", message)


def _answers(reply: Json) -> pa.Table:
    classes = reply.get("classes")
    if "intervals" in reply:
        return answer_table(
            np.array(reply["predictions"], np.float64), intervals=np.array(reply["intervals"], np.float64)
        )
    if classes is None:
        return answer_table(np.array(reply["predictions"]))
    indices = {label: index for index, label in enumerate(classes)}
    picks = np.array([indices[label] for label in reply["predictions"]])
    return answer_table(np.array(reply["probabilities"], np.float32), classes, picks)
