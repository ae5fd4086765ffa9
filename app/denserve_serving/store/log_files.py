"""Names the prediction log's files, and tells them from the user's files in the same folder."""

import os
import re
import time
from pathlib import Path

import orjson

_NAME = re.compile(r"predictions-[0-9]{19}-[1-9][0-9]*\.jsonl")
_LINE_START = b'{"time":"'
_REQUIRED_KEYS = frozenset({"time", "request_id", "model", "version", "features", "prediction"})
_ALL_KEYS = _REQUIRED_KEYS | {"row", "id", "probability"}


def new_log_file(folder: Path) -> Path:
    return folder / f"predictions-{time.time_ns():019d}-{os.getpid()}.jsonl"


def writer_of(log_file: Path) -> str:
    return log_file.stem.rpartition("-")[2]


def named_log_files(folder: Path) -> list[Path]:
    """List the files that are named as a prediction log's are, oldest first. A user may have rewritten one."""
    with os.scandir(folder) as entries:
        named = [
            Path(entry) for entry in entries if _NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False)
        ]
    return sorted(named)


def own_log_files(folder: Path) -> list[Path]:
    """List the files that a prediction log wrote, and so may delete, newest first."""
    return list(filter(_starts_as_a_log, reversed(named_log_files(folder))))


def _starts_as_a_log(path: Path) -> bool:
    """Check the first line, since a file that was labelled in place keeps its name."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LINE_START))
            if not start:  # A full disk leaves empty files.
                return True
            if start != _LINE_START:
                return False
            keys = set(orjson.loads(start + file.readline()))
    except OSError, orjson.JSONDecodeError:
        return False
    return _REQUIRED_KEYS <= keys <= _ALL_KEYS
