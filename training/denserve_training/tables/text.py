"""Reads a column as text, and as its distinct spellings."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from denserve_serving.inference.cells import category_key, is_missing_category, normalize_text
from denserve_serving.runtime.session import Array
from denserve_training.tables.cell_text import as_text


class Spellings(NamedTuple):
    cells: list[str]  # Distinct, in order of appearance.
    indices: Array  # For each row, an index into `cells`.


def spellings(column: Any) -> Spellings:
    """Return a column's distinct cells as text, and which one each row has."""
    text = as_text(column)
    if text.num_chunks == 1:
        encoded = text.chunk(0).dictionary_encode()
    else:  # Together, the chunks may pass the 2 GB that one array of strings can hold.
        encoded = text.cast(pa.large_string()).combine_chunks().dictionary_encode()
    return Spellings(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())


@dataclass(frozen=True)
class Levels:
    """A column's categories, sorted by key. Spellings that differ only in case or spacing are one category."""

    keys: list[str]
    names: list[str]  # The commonest spelling of each.
    codes: Array  # For each row, an index into both, or -1 for a missing value.
    merged: list[list[str]] = field(default_factory=list)  # Spellings that differ in case, and are one category.
    missing_words: list[str] = field(default_factory=list)  # Cells that are not blank, and were read as missing.

    @classmethod
    def of(cls, column: Any, as_written: bool = False) -> Levels:
        cells, indices = spellings(column)
        counts = np.bincount(indices, minlength=len(cells)).tolist()
        keys = [category_key(cell, as_written) for cell in cells]
        stripped = [cell.strip() for cell in cells]
        commonest_first = sorted(range(len(cells)), key=lambda index: (-counts[index], stripped[index]))
        names: dict[str, str] = {}
        others: dict[str, list[str]] = {}
        missing_words = []
        for index in commonest_first:
            name = stripped[index]
            key = keys[index]
            if is_missing_category(key, as_written):
                missing_words.append(name)
            elif names.setdefault(key, name) != name and _differ_in_case(name, names[key]):
                others.setdefault(key, [names[key]]).append(name)
        order = {key: code for code, key in enumerate(sorted(names))}
        codes = np.array([order.get(key, -1) for key in keys], np.int32)[indices]
        missing_words = [word for word in dict.fromkeys(missing_words) if word]
        return cls(list(order), [names[key] for key in order], codes, list(others.values()), missing_words)

    def counts(self, rows: Array | slice = slice(None)) -> Array:
        """Count each category among these rows."""
        return np.bincount(self.codes[rows] + 1, minlength=len(self.keys) + 1)[1:]

    def mapped(self, values: list[float]) -> Array:
        """Return, for each row, the value given for its category, or NaN where it is missing."""
        return np.array([*values, np.nan], np.float64)[self.codes]


def _differ_in_case(one: str, other: str) -> bool:
    if normalize_text(one) != normalize_text(other):
        return False
    return category_key(one, as_written=True) != category_key(other, as_written=True)
