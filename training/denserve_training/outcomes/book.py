"""Keeps one model's outcomes matched to the prediction log.

A run that is killed loses nothing: the inbox is deleted last, and each step before that may be done twice.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import InputError, plural, show
from denserve_serving.inference.model import Model
from denserve_serving.store.layout import Store
from denserve_serving.store.outcome_folder import OutcomeFolder
from denserve_training.outcomes.incoming import OutcomeFile, OutcomeTable, read_inbox
from denserve_training.outcomes.kept_rows import KeptRows
from denserve_training.outcomes.labelled import Labelled, first_outcomes, labelled_rows
from denserve_training.outcomes.ledger import merge, read_ledger, times_of, with_matches, write_ledger
from denserve_training.outcomes.log_index import LogIndex, Part
from denserve_training.outcomes.matching import Matcher
from denserve_training.outcomes.state import State, promises_of
from denserve_training.release.rollouts import live_model


@dataclass(frozen=True)
class Intake:
    """What became of the outcomes that one run took in."""

    new: int = 0
    corrected: int = 0
    unchanged: int = 0


class Book:
    """Only `open_book` makes one, while it holds the folder's lock."""

    def __init__(self, store: Store, live: Model, folder: OutcomeFolder, say: Callable[[str], None]) -> None:
        self.store = store
        self.live = live
        self.folder = folder
        self.state = State.load(folder)
        self.ledger = read_ledger(folder)
        self.rows = KeptRows(folder)
        self.index = LogIndex(folder, live.manifest)
        self.parts: list[Part] = []
        self._say = say

    def update(self, table: OutcomeTable | None = None, max_outcomes: int | None = None) -> Intake:
        """Take in what the service has received and then the `table`, and match whatever is new on either side."""
        max_outcomes = max_outcomes or self.state.max_outcomes
        from_table = []
        if table is not None:
            from_table.append(OutcomeFile(table, self.live.manifest).read(max_outcomes, self._say))
        inbox = self.folder.take_inbox()
        incoming = pa.concat_tables([read_inbox(inbox), *from_table])
        if self.state.dropped_until is not None and (is_old := times_of(incoming) <= self.state.dropped_until).any():
            self._say(f"Left out {plural(int(is_old.sum()), 'outcome')} as old as those that the cap has dropped.")
            incoming = incoming.filter(~is_old)
        ledger, is_new, corrected = merge(self.ledger, incoming)
        intake = Intake(int(is_new.sum()), corrected, len(incoming) - int(is_new.sum()) - corrected)
        del incoming, from_table

        self.parts = self.index.update()
        if self.index.unreadable_lines:
            self._say(f"Left out {plural(self.index.unreadable_lines, 'line')} of the log that cannot be read.")
        found, places = Matcher(ledger, self.parts, self.live.manifest.id_column).match(
            is_new, set(self.state.seen_parts)
        )
        if len(found):
            copied, matches = self.rows.copy(self.index, self.parts, places)
            ledger = with_matches(ledger, found[copied], matches)
        if intake.new or corrected or len(found) or len(ledger) > max_outcomes:
            self.replace_ledger(self._within(ledger, max_outcomes))

        changes = {
            "max_outcomes": max_outcomes,
            "seen_parts": [part.path.name for part in self.parts],
            "promises": promises_of(self.store, self.live.name, self.state.promises),
        }
        self.state = self.state.model_copy(update=changes)
        self.state.save(self.folder)
        for path in inbox:
            path.unlink()
        return intake

    def labelled(self) -> Labelled:
        return labelled_rows(first_outcomes(self.ledger), self.live.manifest, self.state.promises)

    def replace_ledger(self, ledger: pa.Table) -> None:
        write_ledger(self.folder, ledger)
        self.ledger = ledger
        self.rows.keep_only(pc.drop_null(ledger["line"]))

    def _within(self, ledger: pa.Table, max_outcomes: int) -> pa.Table:
        """Drop the oldest outcomes past the cap."""
        excess = len(ledger) - max_outcomes
        if excess <= 0:
            return ledger
        times = times_of(ledger)
        order = np.argsort(times, kind="stable")
        self.state = self.state.model_copy(update={"dropped_until": float(times[order[excess - 1]])})
        self._say(f"Dropped the oldest {plural(excess, 'outcome')}, to keep {max_outcomes:,}: see --max-outcomes.")
        return ledger.take(np.sort(order[excess:]))


@contextmanager
def open_book(store: Store, name: str, log: Path, say: Callable[[str], None]) -> Iterator[Book]:
    """Open a model's outcomes. Another command that wants them waits, and the service does not."""
    store.require(name)
    if not log.is_dir():
        raise InputError(f"there is no folder {log}: --prediction-log names the one that the service writes")
    live = live_model(store, name)
    if live is None:
        raise InputError(f"{show(name)} has no live version that loads, so its outcomes cannot be read")
    folder = OutcomeFolder(log, name)
    with folder.locked("ledger"):
        yield Book(store, live, folder, say)
