"""Settles what a column's ambiguous cells mean, such as 8.500 or 03/04/2024, once for the whole file."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from denserve_training.tables.reader import TableFile

_SAMPLE_CELLS = 200
_CELLS_A_STEP = 1000


class Survey[Choice]:
    """Tracks which choices, of decimal mark or of date order, each column's cells leave possible.

    The first cell to rule a choice out does so for good, and a later cell that needs it is refused. The file is read a
    second time only when some cell stays ambiguous.
    """

    def __init__(
        self,
        file: TableFile,
        choices: Iterable[Choice],
        select: Callable[[Any], Any],
        parse: Callable[[int, str], Mapping[Choice, object]],
        witnesses: Collection[int] | None,
    ) -> None:
        """`parse` reads a column's cell under each choice that it can have. `select` picks the cells worth reading.

        `witnesses` are the columns known to hold such values. With None, any column that looks so is one.
        """
        self._file = file
        self._choices = frozenset(choices)
        self._select = select
        self._parse = parse
        self._witnesses = witnesses
        self._possible: dict[int, frozenset[Choice]] = {}
        self._whole_file_seen = False

    def possible(self, at: int) -> frozenset[Choice]:
        return self._possible.get(at, self._choices)

    def prove(self, at: int, choice: Choice) -> None:
        self._possible[at] = frozenset([choice])

    def observe(self, at: int, column: Any) -> str | None:
        """Take in a piece of a column. Return a cell of it that the whole column leaves ambiguous, if there is one."""
        if self._narrow(at, column) is None:
            return None
        self._read_whole_file()
        return self._narrow(at, column)

    def proved_elsewhere(self, at: int, recorded: Mapping[int, Choice | None]) -> Choice | None:
        """Return the choice that other columns prove, unless they disagree, or only repeat what training found."""
        proved: set[Choice] = set()
        for other in self._witnesses or ():
            possible = self.possible(other)
            is_news = recorded.get(at) is None or recorded.get(other) not in possible
            if other != at and len(possible) == 1 and is_news:
                proved |= possible
        if len(proved) == 1 and proved <= self.possible(at):
            return proved.pop()
        return None

    def _narrow(self, at: int, column: Any) -> str | None:
        """Rule choices out, and return a cell that those left still read differently."""
        possible = self.possible(at)
        doubtful: dict[frozenset[Choice], str] = {}  # A cell for each pair of choices that disagree.
        if len(possible) == 1:
            return None
        for cell in self._telling_cells(column):
            readings = self._parse(at, cell)
            possible = possible.intersection(readings) or possible
            if len(possible) == 1:
                break
            for one, other in combinations(readings, 2):
                if readings[one] != readings[other]:
                    doubtful.setdefault(frozenset([one, other]), cell)
        self._possible[at] = possible
        return next((cell for pair, cell in doubtful.items() if pair <= possible), None)

    def _telling_cells(self, column: Any) -> Iterator[str]:
        """Yield them a few at a time, since the first nearly always decides."""
        for piece in (column.slice(0, _CELLS_A_STEP), column.slice(_CELLS_A_STEP)):
            cells = pc.unique(self._select(piece))
            for start in range(0, len(cells), _CELLS_A_STEP):
                yield from cells.slice(start, _CELLS_A_STEP).to_pylist()

    def _read_whole_file(self) -> None:
        if self._whole_file_seen:
            return
        self._whole_file_seen = True
        columns = list(self._witnesses or range(len(self._file.names)))
        samples: dict[int, list[str]] = {at: [] for at in columns}
        for table in self._file.batches():
            for at in columns:
                column = table.column(at)
                if pa.types.is_string(column.type):
                    self._narrow(at, column)
                    if len(samples[at]) < _SAMPLE_CELLS:
                        with_digits = column.filter(pc.match_substring_regex(column, r"\d"))
                        samples[at] += with_digits.slice(0, _SAMPLE_CELLS).to_pylist()
        if self._witnesses is None:
            self._witnesses = [at for at, cells in samples.items() if self._mostly_parse(at, cells)]

    def _mostly_parse(self, at: int, cells: list[str]) -> bool:
        return sum(bool(self._parse(at, cell)) for cell in cells) > len(cells) / 2
