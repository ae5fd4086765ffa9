"""A model's folder of outcomes, beside the prediction log. Services append to its inbox, and commands take that."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from denserve_serving.errors import UnavailableError
from denserve_serving.store.records import sync_folder

BY_REQUEST = ""
MAX_INBOX_BYTES = 256 << 20
# The service and the nightly job may be two users of one group. Nobody else may read callers' data.
FILE_MODE = 0o660
_FOLDER_MODE = 0o2770


class Outcome(msgspec.Struct, array_like=True, gc=False):
    by: str  # The id column's name, or BY_REQUEST.
    key: str
    time: float | None  # Seconds since 1970, as are all times here.
    label: str | float  # A class's name, or a regression's value.
    weight: float | None


class Delivery(msgspec.Struct):
    """One request's outcomes: a line of the inbox."""

    received: float
    outcomes: list[Outcome]


def request_key(request_id: str, row: int) -> str:
    return f"{row} {request_id}"


class OutcomeFolder:
    def __init__(self, log: Path, name: str) -> None:
        self.log = log
        self.name = name
        self.root = log / "outcomes" / name
        self.accuracy = self.root / "accuracy.json"
        self._inbox = self.root / "inbox.jsonl"

    def receive(self, outcomes: list[Outcome]) -> None:
        """Append outcomes to the inbox, and return once they are on disk."""
        with self.locked("inbox"), open(open_shared(self._inbox, os.O_APPEND), "ab") as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_INBOX_BYTES:
                raise UnavailableError("too many outcomes are waiting: run `denserve outcomes`", "inbox_full")
            # The line break comes first, to end any half of a line that a killed worker left.
            file.write(b"\n" + msgspec.json.encode(Delivery(time.time(), outcomes)))
            file.flush()
            os.fsync(file.fileno())
            if not size:
                sync_folder(self.root)

    def take_inbox(self) -> list[Path]:
        """Set the inbox aside, and list all that have been, oldest first. The caller deletes those it has kept."""
        with self.locked("inbox"), suppress(FileNotFoundError):
            self._inbox.rename(self.root / f"taken-{time.time_ns():019d}.jsonl")
        return sorted(self.root.glob("taken-*.jsonl"))

    @contextmanager
    def locked(self, part: str) -> Iterator[None]:
        """Hold one of the folder's locks, which the kernel frees if its holder dies."""
        make_shared_folder(self.root)
        descriptor = open_shared(self.root / f".{part}.lock")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def open_shared(path: Path, flags: int = 0) -> int:
    """Open a file for writing. A new one is the group's too, whatever the umask."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, FILE_MODE)
    with suppress(PermissionError):  # Another user made it.
        os.fchmod(descriptor, FILE_MODE)
    return descriptor


def make_shared_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    make_shared_folder(folder.parent)
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(_FOLDER_MODE)
        sync_folder(folder.parent)
