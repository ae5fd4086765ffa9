"""Reads a column as numbers, in whichever way its file writes them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.errors import InputError, show
from app.inference.session import Array
from training.tables.text import as_text

# Signs of currency and per cent are dropped: "12%" is 12.
_DECORATION = r"^([+-]?)\s*[$€£¥]\s*|\s*[$€£¥%]$"
_GROUPS = r"[ '’\x{a0}\x{202f}]"  # noqa: RUF001
_SAMPLE_ROWS = 20_000


def _pattern(decimal: str) -> str:
    point, group = re.escape(decimal), re.escape("," if decimal == "." else ".")
    whole = rf"(\d+|[1-9]\d{{0,2}}(({group}|{_GROUPS})\d{{3}})+)"
    return rf"^[+-]?({whole}({point}\d*)?|{point}\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Parsed:
    """A column as float64. A cell that did not parse is NaN, and stands in `rest` with its row in `rest_rows`."""

    values: Array
    rest: Any
    rest_rows: Array

    @classmethod
    def of(cls, values: Array, column: Any) -> "Parsed":
        rows = np.flatnonzero(~np.isfinite(values))
        return cls(
            np.where(np.isfinite(values), values, np.nan) if len(rows) else values, as_text(column.take(rows)), rows
        )


class NumberReader:
    """One for each file: a column that does not show its decimal mark takes the one that the others show."""

    def __init__(self, decimal: str | None, sample: pa.Table) -> None:
        self._given, self._sample = decimal, sample.slice(0, _SAMPLE_ROWS)
        self._shown: dict[str, set[str]] = {}
        self._plain: set[str] = set()
        self._in_file: set[str] | None = None
        # In a file separated by commas, a point is never a thousands mark.
        self.points_are_decimal = decimal == "."

    def read(self, name: str, column: Any) -> Parsed:
        kind = column.type
        self._plain.discard(name)
        if pa.types.is_integer(kind) or pa.types.is_float64(kind):
            return Parsed.of(column.cast(pa.float64(), safe=False).to_numpy(), column)
        text = as_text(column)  # A float32 reads as the digits that it would have in a CSV.
        if self._given != "," and "," not in self._shown.get(name, ()):
            try:
                values = pc.if_else(pc.equal(text, ""), None, text) if _has_blanks(text) else text
                values = values.cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                pass
            else:
                if self.points_are_decimal or not pa.types.is_string(kind) or "," not in self._file_marks():
                    self._plain.add(name)
                    return Parsed.of(values, text)
        plain = _undecorated(text)
        decimal = self._decimal(name, plain)
        digits = pc.if_else(pc.match_substring_regex(plain, _pattern(decimal)), plain, None)
        digits = pc.replace_substring_regex(digits, rf"[{',' if decimal == '.' else '.'}]|{_GROUPS}", "")
        return Parsed.of(pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(), text)

    def was_plain(self, name: str) -> bool:
        """Whether the cells last read for this column were all blank or plain numbers."""
        return name in self._plain

    def _decimal(self, name: str, plain: Any) -> str:
        if self._given:
            return self._given
        marks = self._shown[name] = self._shown.get(name) or _marks(plain)
        marks = marks or self._file_marks()
        if len(marks) == 1:
            return next(iter(marks))
        for cell in plain.filter(pc.match_substring_regex(plain, r"^[+-]?\d+,\d+$"))[:1].to_pylist():
            raise InputError(
                f"column {show(name)}: the comma in {show(cell)} may be a decimal or a thousands mark. "
                "Say which mark is the decimal one: --decimal , or --decimal ."
            )
        return "."

    def _file_marks(self) -> set[str]:
        if self._in_file is None:
            columns = [column for column in self._sample.columns if pa.types.is_string(column.type)]
            self._in_file = set()
            if any(pc.any(pc.match_substring(column, ",")).as_py() for column in columns):
                self._in_file = set().union(*(_marks(_undecorated(column)) for column in columns))
        return self._in_file


def _has_blanks(text: Any) -> bool:
    return bool(pc.min(pc.binary_length(text)).as_py() == 0)


def _undecorated(text: Any) -> Any:
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")
    return pc.replace_substring_regex(
        pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"), _DECORATION, r"\1"
    )


def _marks(plain: Any) -> set[str]:
    """The decimal marks that cells prove, by being a number with one and not with the other."""
    point, comma = (pc.match_substring_regex(plain, _pattern(mark)) for mark in ".,")
    if (pc.sum(pc.or_(point, comma)).as_py() or 0) < (pc.sum(pc.match_substring_regex(plain, r"\d")).as_py() or 0) / 2:
        return set()
    proofs = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    return {mark for mark, proof in proofs.items() if pc.any(proof).as_py()}
