"""Scores the answers that were given, by version and by week, and writes that for the service to show."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow.compute as pc

from denserve_serving.errors import plural, show
from denserve_serving.inference.decisions import Decider
from denserve_serving.store.accuracy import Accuracy, Period, Scored, VersionAccuracy, VersionChange
from denserve_serving.store.deployment import now
from denserve_serving.store.outcome_folder import FILE_MODE
from denserve_training.data.clocks import DAY_SECONDS
from denserve_training.evaluation.tally import Tally
from denserve_training.outcomes.book import Book
from denserve_training.outcomes.degradation import judge_health
from denserve_training.outcomes.labelled import Labelled
from denserve_training.outcomes.replay import judge_trial
from denserve_training.release.rollouts import current_deployment

MAX_VERSIONS = 100
MAX_WEEKS = 104
_FIRST_MONDAY = date(1969, 12, 29)
_DAYS_BEFORE_1970 = 3


def update_accuracy(book: Book, say: Callable[[str], None]) -> Accuracy:
    """The book must be up to date."""
    live = book.live
    promises = book.state.promises
    rows = book.labelled()
    predictions = pc.count_distinct(book.ledger["line"]).as_py()
    if left_out := predictions - len(rows):
        say(f"{plural(left_out, 'outcome')} cannot be scored: a wild label, a weight of 0, or other classes than now.")
    weight = live.manifest.weight_column
    if weight is not None and (unweighted := int(np.isnan(rows.weights).sum())):
        say(f"Training's scores are weighted, and {plural(unweighted, 'outcome')} with no {show(weight)} weigh 1.")
    settled = rows.settled()
    health = judge_health(settled, live.manifest.task, promises)
    reason = health.reason
    if waiting := len(rows) - len(settled):
        reason += f"; {plural(waiting, 'later row')} wait for the outcomes of a class that come later"

    decider = Decider(live.manifest.model_copy(update={"threshold": live.manifest.threshold or 0.5}), bounded=True)
    versions = {}
    for version in np.unique(rows.versions)[-MAX_VERSIONS:].tolist():
        training = promises[version].scores if version in promises else {}
        versions[str(version)] = VersionAccuracy(**_score(rows[rows.versions == version], decider), training=training)
    deployment = current_deployment(book.store, live.name)
    unmatched = book.ledger["line"].null_count
    accuracy = Accuracy(
        model=live.name,
        updated=now(),
        degraded=health.degraded,
        reason=reason,
        outcomes=len(book.ledger),
        unmatched=unmatched,
        repeats=len(book.ledger) - unmatched - predictions,
        recent=None if health.rows is None else Scored(**_score(health.rows, decider)),
        versions=versions,
        periods=_weeks(rows, decider),
        changes=[VersionChange(time=each.time, version=each.version) for each in deployment.changes_of_live],
        trial=judge_trial(book, settled, deployment.canary_or_shadow),
    )
    accuracy.write(book.folder.accuracy, FILE_MODE)
    return accuracy


def _weeks(rows: Labelled, decider: Decider) -> list[Period]:
    weeks = (rows.served // DAY_SECONDS + _DAYS_BEFORE_1970).astype(np.int64) // 7
    periods = []
    for week in np.unique(weeks)[-MAX_WEEKS:].tolist():
        own = rows[slice(*np.searchsorted(weeks, [week, week + 1]))]
        start = (_FIRST_MONDAY + timedelta(weeks=week)).isoformat()
        periods.append(Period(**_score(own, decider), start=start, versions=np.unique(own.versions).tolist()))
    return periods


def _score(rows: Labelled, decider: Decider) -> dict[str, Any]:
    card = Tally(decider).add(rows.values, rows.labels, rows.picks, rows.clusters, rows.known_weights).card()
    return {"rows": card.rows, "positives": card.positives, "scores": card.scores, "intervals": card.intervals}
