"""Judges a version against the live one, by replaying the same labelled rows through both."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import InputError, plural
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.store.accuracy import Trial
from denserve_serving.store.compatibility import changes
from denserve_serving.store.layout import Store
from denserve_serving.store.manifest import Scores
from denserve_training.data.clocks import SERVED
from denserve_training.data.dataset import row_keys
from denserve_training.data.holdout import RowKeys
from denserve_training.data.table import Served
from denserve_training.evaluation.held_out import Answers, known_until, served_answers
from denserve_training.evaluation.scores import prior_of
from denserve_training.outcomes.book import Book, open_book
from denserve_training.outcomes.examples import encode_fitting, sent_rows, served_examples, to_table
from denserve_training.outcomes.labelled import Labelled
from denserve_training.outcomes.ledger import numbers
from denserve_training.release import gate
from denserve_training.release.comparison import Comparison
from denserve_training.release.rollouts import first_loadable
from denserve_training.release.verdict import Check, Verdict
from denserve_training.spec import Spec

_MAX_ROWS = 50_000
_MAX_CELLS = 2_000_000
_ENOUGH_NEW_ROWS = 300
_MIN_JUDGED_ROWS = 100  # On fewer, luck would excuse a far worse version.


class Replayed(NamedTuple):
    verdict: Verdict
    rows: int = 0
    scores: Scores = {}
    live_scores: Scores = {}


class _ServedSet:
    """Labelled rows that were served, as the gate's comparison takes them."""

    is_forecast = False

    def __init__(self, book: Book, rows: Labelled, first_served: dict[int, float]) -> None:
        self._book = book
        self._first_served = first_served
        lines = []
        sent = []
        for batch, features in sent_rows(book.rows, rows):
            fitting, _ = encode_fitting(book.live, features)
            lines += batch["line"].take(fitting).to_pylist()
            sent += [features[at] for at in fitting]
        places = numbers(pc.index_in(rows.lines, pa.array(lines, pa.int64())).fill_null(-1))
        self._rows = rows[places >= 0]
        self._sent = [sent[at] for at in places[places >= 0]]
        self.labels = self._rows.labels
        self.weights = self._rows.known_weights
        self.notes: list[str] = []
        manifest = book.live.manifest
        self.prior = prior_of(manifest.task, self.labels, len(manifest.classes or ()), self.weights) if sent else []
        self._keys = self._row_keys()

    def clusters(self, rows: Array) -> Array:
        return self._rows.clusters[rows]

    def answers(self, champion: Model) -> Answers | None:
        def encode(rows: Array) -> Array:
            return champion.encoder.encode([self._sent[at] for at in rows], {})

        every_row = np.arange(len(self.labels))
        return served_answers(self._book.store, champion, every_row, self._keys, self._first_served, encode)

    def _row_keys(self) -> RowKeys:
        """Hash the rows as training would, to find those that a version held out, or would have."""
        live = self._book.live
        examples = served_examples(self._book.rows, self._rows, live) if live.manifest.training else None
        if examples is None:
            return RowKeys(
                self._rows.lines.view(np.uint64), self._rows.lines.view(np.uint64), {}, {SERVED: self._rows.served}
            )
        return row_keys(to_table(examples, live, Spec(), Served(0, {})))


def replay(book: Book, rows: Labelled, new: Model) -> Replayed:
    """Ask whether `new` may go live, on the latest rows: those from after both were made, if they are enough."""
    live = book.live
    if differences := changes(live.manifest, new.manifest):
        return _refusal(f"it changes what callers rely on: {'; '.join(differences)}")
    first_served = rows.first_served()
    later = rows[rows.served > max(known_until(model, first_served) for model in (live, new))]
    if len(later) >= _ENOUGH_NEW_ROWS:
        rows = later
    served = _ServedSet(book, rows[-min(_MAX_ROWS, _MAX_CELLS // live.encoder.width) :], first_served)
    try:
        answers = served.answers(new)
        pairing = Comparison(served, new, answers).pair_with(live) if answers else None
    except InputError as error:
        return _refusal(f"the versions cannot both be scored: {error}")
    if pairing is None:
        return _refusal(_too_few(rows))
    comparison = Comparison(served, new, pairing.ours)
    scores = comparison.scores()
    checks, best = comparison.against_champions(pairing, [])
    checks.append(gate.not_worse_than_baseline(new.manifest.task, comparison.losses(pairing.ours)))
    checks += comparison.decisions(live, pairing)
    if new.manifest.training is not None:
        checks += gate.floors(new.manifest.training.spec.get("floors", {}), scores)
    if len(pairing.ours.rows) < _MIN_JUDGED_ROWS:
        checks.append(Check("rows", False, _too_few(rows)))
    live_scores = Comparison(served, live, pairing.theirs).scores()
    return Replayed(Verdict(checks, best), len(pairing.ours.rows), scores, live_scores)


def judge_on_outcomes(
    store: Store, name: str, version: int, log: Path, say: Callable[[str], None]
) -> tuple[int, Verdict]:
    """Return the live version, and the verdict on another against it."""
    store.require(name, version)
    with open_book(store, name, log, say) as book:
        book.update()
        return book.live.version, _replay_version(book, book.labelled().settled(), version).verdict


def _replay_version(book: Book, rows: Labelled, version: int) -> Replayed:
    model = first_loadable(book.store, book.live.name, [version])
    return _refusal("it does not load") if model is None else replay(book, rows, model)


def judge_trial(book: Book, rows: Labelled, version: int | None) -> Trial | None:
    if version is None:
        return None
    found = _replay_version(book, rows, version)
    return Trial(
        version=version,
        live=book.live.version,
        rows=found.rows,
        scores=found.scores,
        live_scores=found.live_scores,
        passed=found.verdict.passed,
        reason=found.verdict.reason,
    )


def _too_few(rows: Labelled) -> str:
    return (
        f"of {plural(len(rows), 'labelled row')}, under {_MIN_JUDGED_ROWS} are known to be new to both it and the live "
        "version: wait for more outcomes"
    )


def _refusal(reason: str) -> Replayed:
    return Replayed(Verdict([Check("rows", False, reason)]))
