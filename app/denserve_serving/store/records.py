"""What the store's JSON files have in common: a format version, and all-or-nothing writes."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from denserve_serving.errors import LoadError, first_problem

FORMAT = 2  # The newest that this release reads. Each kind of file is written in the oldest that can hold it.


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Record(Part):
    format: int = 1

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read a record, or return None if there is no such file."""
        return cls.fetch(path.name, path.read_bytes)

    @classmethod
    def fetch(cls, name: str, read: Callable[[], bytes]) -> Self | None:
        try:
            data = read()
            # Read alone first: a newer format must be named as the cause, whatever else it changed.
            if (found := Record.model_validate_json(data).format) > FORMAT:
                raise LoadError(f"{name} has format {found}, and this denserve reads up to {FORMAT}: upgrade it")
            return cls.model_validate_json(data)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise LoadError(f"{name} cannot be read: {error.strerror}") from None
        except ValidationError as error:
            raise LoadError(f"{name} is damaged: {first_problem(error)}") from None

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    def write(self, path: Path, mode: int | None = None) -> None:
        write_whole(path, self.to_bytes(), mode)


def write_whole(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace a file in one step, readable by all unless it has a `mode`. The caller is the only writer of `path`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is None:
            share(partial, 0o644)
        else:
            partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def share(path: Path, bits: int) -> None:
    """Add permissions whatever the umask: the service often runs as another user."""
    path.chmod(path.stat().st_mode | bits)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
