"""Erases all that is held about one id: its outcomes, its labelled rows, and its lines in the prediction log."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow.compute as pc

from denserve_serving.errors import InputError, show
from denserve_serving.inference.ids import id_key
from denserve_serving.store.outcome_folder import BY_REQUEST
from denserve_training.outcomes.book import Book
from denserve_training.outcomes.files import read_parquet, write_parquet


@dataclass(frozen=True)
class Erased:
    outcomes: int
    lines: int


def erase(book: Book, cell: str | int) -> Erased:
    """The book must be up to date."""
    key = id_key(cell)
    if book.live.manifest.id_column is None:
        raise InputError(f"{show(book.live.name)} was trained with no --id, so no row is known by one")
    if key is None:
        raise InputError(f"{show(cell)} is not an id")
    lines = 0
    for part in book.parts:
        if not pc.any(pc.equal(read_parquet(part.path, ["id"])["id"], key)).as_py():
            continue
        index = read_parquet(part.path)
        is_theirs = pc.equal(index["id"], key).fill_null(False)
        places = index.filter(is_theirs).select(["offset", "length"]).to_pylist()
        with suppress(FileNotFoundError):
            _blank(part.log_file, places)
        write_parquet(part.path, index.filter(pc.invert(is_theirs)))
        lines += len(places)
    ledger = book.ledger
    is_by_id = pc.and_(pc.not_equal(ledger["by"], BY_REQUEST), pc.equal(ledger["key"], key))
    is_theirs = pc.or_(is_by_id, pc.equal(ledger["id"], key).fill_null(False))
    book.replace_ledger(ledger.filter(pc.invert(is_theirs)))
    return Erased(len(ledger) - len(book.ledger), lines)


def _blank(log_file: Path, places: list[dict[str, int]]) -> None:
    """Overwrite lines with empty ones of the same length, since a service may be appending to the file."""
    with log_file.open("r+b") as file:
        for place in places:
            line = msgspec.json.decode(os.pread(file.fileno(), place["length"], place["offset"]))
            line.pop("id", None)
            line.pop("probability", None)
            line |= {"request_id": None, "features": {}, "prediction": None}
            os.pwrite(file.fileno(), msgspec.json.encode(line).ljust(place["length"]), place["offset"])
        os.fsync(file.fileno())
