"""The state of an unfinished fit, kept in the store beside the models and never served."""

import hashlib
import io
import json
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from denserve_serving.errors import BucketError
from denserve_serving.runtime.session import Array
from denserve_serving.store.layout import Store, check_name
from denserve_serving.store.writer import editing

_CHECKPOINT_SECONDS = 1.0
_BUCKET_CHECKPOINT_SECONDS = 30.0
_LAYOUT = 2  # Raise it when a change to a fit makes its old checkpoints useless.


@dataclass(frozen=True)
class Checkpoint:
    facts: dict[str, Any]  # Anything that JSON can hold.
    arrays: dict[str, list[Array]]


class CheckpointFile:
    """The one file in which a model's checkpoint is kept."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._key = f".{check_name(name)}.checkpoint"
        self.period_seconds = _BUCKET_CHECKPOINT_SECONDS if store.files.is_remote else _CHECKPOINT_SECONDS

    def load(self, key: str) -> Checkpoint | None:
        try:
            with np.load(io.BytesIO(self._store.files.read(self._key))) as file:
                head = json.loads(str(file["head"]))
                if head["key"] != key:
                    return None
                arrays = {}
                for name, count in head["arrays"].items():
                    arrays[name] = [file[f"{name}/{index}"] for index in range(count)]
                return Checkpoint(head["facts"], arrays)
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            return None

    def save(self, key: str, checkpoint: Checkpoint) -> None:
        """Write a checkpoint, unless another command holds the store's lock: the next is never far off."""
        counts = {}
        flat: dict[str, Any] = {}
        for name, group in checkpoint.arrays.items():
            counts[name] = len(group)
            for index, array in enumerate(group):
                flat[f"{name}/{index}"] = array
        data = io.BytesIO()
        np.savez(data, head=json.dumps({"key": key, "facts": checkpoint.facts, "arrays": counts}), **flat)
        with suppress(BlockingIOError, BucketError), editing(self._store, wait=False):
            self._store.files.write(self._key, data.getvalue())

    def remove(self) -> None:
        with suppress(BucketError):  # The version is published, and another fit ignores this file.
            self._store.files.delete(self._key)


class Checkpoints:
    """One fit's checkpoints. With no file, none is kept."""

    def __init__(self, file: CheckpointFile | None, inputs: Any) -> None:
        """`inputs` is all that the fit depends on, as JSON can hold it. A checkpoint of other inputs is ignored."""
        self._file = file
        self._key = hashlib.sha256(json.dumps([_LAYOUT, inputs], sort_keys=True).encode()).hexdigest()
        self._saved_at = time.monotonic()

    def load(self) -> Checkpoint | None:
        if self._file is None:
            return None
        return self._file.load(self._key)

    def save_if_due(self, make: Callable[[], Checkpoint]) -> None:
        if self._file is not None and time.monotonic() - self._saved_at > self._file.period_seconds:
            self._file.save(self._key, make())
            self._saved_at = time.monotonic()
