"""What a store needs of the place that holds it: a folder, or a bucket. Keys are paths within it, with slashes."""

import re
from collections.abc import Hashable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")


def is_url(location: object) -> bool:
    return isinstance(location, str) and _URL.match(location) is not None


class Entries(NamedTuple):
    """The names in a folder."""

    folders: list[str]
    files: list[str]


class LocalCopy:
    """A file or folder on this machine. One that was downloaded lasts as long as this object does."""

    def __init__(self, path: Path, source: str) -> None:
        self.path = path
        self.source = source  # For messages.


class Files(Protocol):
    """Any thread may read. What is not there raises FileNotFoundError, but a bucket's folder is then just empty."""

    is_remote: bool

    def show(self, key: str) -> str:
        """Return the path or URL that a user would open."""

    def entries(self, key: str) -> Entries: ...

    def exists(self, key: str) -> bool: ...

    def is_folder(self, key: str) -> bool: ...

    def stamp(self, key: str) -> Hashable | None:
        """Return what changes whenever a file does, or None if it cannot be read."""

    def read(self, key: str) -> bytes: ...

    def files_under(self, key: str) -> list[str]:
        """List a folder's files at any depth, relative to it."""

    def folders_with(self, key: str, file: str) -> set[str]:
        """Name the folders in a folder that hold such a file."""

    def local_copy(self, key: str) -> LocalCopy: ...

    def scanning(self) -> AbstractContextManager[None]:
        """Let this thread list each folder only once, until the block ends."""

    def locked(self, wait: bool) -> AbstractContextManager[None]:
        """Hold the store's lock, which all changes but `delete` need. Without `wait`, it may raise BlockingIOError."""

    def write(self, key: str, data: bytes) -> None:
        """Replace a file in one step."""

    def delete(self, key: str) -> None: ...

    def add_folder(self, key: str, files: dict[str, bytes]) -> None:
        """Make a folder appear whole, or not at all."""

    def remove_folder(self, key: str) -> None:
        """Make a folder go whole, or not at all."""
