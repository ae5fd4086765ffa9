"""Publishes the live network again with another threshold. It trains nothing, and needs no TensorFlow."""

import html
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from denserve_serving.errors import DenserveError, InputError, show
from denserve_serving.inference.loading import checksum, load_live
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.store.deployment import Deployment, now
from denserve_serving.store.layout import GRAPH, MANIFEST, REPORT, Store
from denserve_serving.store.manifest import Manifest, ProbabilityCounts, Scores, Training
from denserve_serving.store.records import FORMAT
from denserve_training.evaluation.intervals import share_interval
from denserve_training.evaluation.scores import Share, decision_shares, scores_of
from denserve_training.evaluation.threshold import (
    DEFAULT,
    Decisions,
    about_goal,
    count_probabilities,
    decisions_at,
    pick_threshold,
)
from denserve_training.release import gate
from denserve_training.release.evaluation_set import TestTable, read_labelled
from denserve_training.release.publishing import Published, Rollout, publish
from denserve_training.release.rollouts import first_loadable
from denserve_training.release.verdict import Check, Verdict

_BANNER = re.compile(rb'(<body>\n(?:<main>\n)?)(?:<p id="threshold">.*?</p>\n)?')


@dataclass(frozen=True)
class ThresholdChange:
    model: Model  # The new version, or the live one if nothing changes.
    published: Published
    old_threshold: float | None  # None where the graph's own label decided.
    before: Scores  # Of decisions, on the same rows as `after`.
    after: Scores
    rows: int
    positives: int
    notes: list[str]


def publish_threshold(
    store: Store, name: str, goal: float | str, test: TestTable | None, rollout: Rollout
) -> ThresholdChange:
    """Pick a threshold from the live version's held-out counts, or from a test table, and put it through the gate."""
    live = load_live(store, name, Device())
    manifest = live.manifest
    if manifest.task != "binary":
        raise InputError(f"a threshold is for a binary model, and {show(name)} is {manifest.task}")
    counts, notes = _counts(live, test)
    threshold = pick_threshold(goal, counts)
    before = decisions_at(counts, DEFAULT if manifest.threshold is None else manifest.threshold)
    after = decisions_at(counts, threshold)
    scores = scores_of(decision_shares(after.confusion))

    def judge(deployment: Deployment, new: Model) -> Verdict:
        current = first_loadable(store, name, deployment.candidates)
        if current is None or current.version != live.version:
            raise DenserveError(f"version {live.version} of {show(name)} stopped being live meanwhile: run this again")
        checks = [Check("threshold", True, f"it is version {live.version}'s network, at a threshold of {threshold:g}")]
        if not isinstance(goal, str):
            checks += gate.keeps_recall(manifest.classes or [], before.confusion, after.confusion, threshold)
        floors = manifest.training.spec.get("floors", {}) if manifest.training else {}
        checks += gate.floors({score: limit for score, limit in floors.items() if score in _DECIDED}, scores)
        return Verdict(checks, new.version if deployment.best == live.version else deployment.best)

    if threshold == manifest.threshold and (manifest.training is None or _goal_of(manifest.training) == goal):
        model = live
        same = Check("same", True, f"version {live.version} has this threshold already")
        published = Published(live.version, "live", Verdict([same]), changed=False, live=live.version)
    else:
        files = _files(store, live, threshold)
        model = Model(name, 0, _manifest(manifest, files[GRAPH], goal, threshold, counts), live.session)
        published = publish(store, model, files, judge, rollout)
        model = Model(name, published.version, model.manifest, model.session)
    return ThresholdChange(
        model=model,
        published=published,
        old_threshold=manifest.threshold,
        before=scores_of(decision_shares(before.confusion)),
        after=scores,
        rows=round(sum(after)),
        positives=round(after.positives),
        notes=notes + about_goal(goal, threshold, counts),
    )


_DECIDED = frozenset(decision_shares(Decisions(0, 0, 0, 0).confusion))


def _counts(live: Model, test: TestTable | None) -> tuple[ProbabilityCounts, list[str]]:
    """Return the counts to pick from, and notes on the file that they came from."""
    if test is None:
        training = live.manifest.training
        if training is None or training.counts is None:
            raise InputError(
                f"version {live.version} of {show(live.name)} has no record of its held-out rows: "
                "give labelled rows that are new to it with --test FILE"
            )
        return training.counts, []
    rows, labels, weights, notes = read_labelled(test, live, live)
    known = (labels >= 0) & (weights > 0)
    if not known.any():
        raise InputError(f"no row of the --test file has a label that {show(live.name)} knows")
    return count_probabilities(live.predict(rows[known]).values, labels[known], weights[known]), notes


def _goal_of(training: Training) -> Any:
    return training.spec.get("threshold", DEFAULT)


def _manifest(old: Manifest, graph: bytes, goal: float | str, threshold: float, counts: ProbabilityCounts) -> Manifest:
    update: dict[str, Any] = {"threshold": threshold, "label_output": None, "example": None}
    update |= {"format": FORMAT, "checksum": checksum(graph), "created": now()}
    if old.training is not None:
        update["training"] = _training(old.training, old.threshold, goal, threshold, old.training.counts or counts)
    return old.model_copy(update=update)


def _training(
    old: Training, old_threshold: float | None, goal: float | str, threshold: float, counts: ProbabilityCounts
) -> Training:
    """Bring a record of training up to date: the spec that `retrain` inherits, and the scores of decisions."""
    decisions = decisions_at(counts, threshold)
    shares = decision_shares(decisions.confusion)
    scores = {name: score for name, score in old.scores.items() if name not in _DECIDED} | scores_of(shares)
    intervals = {name: interval for name, interval in old.intervals.items() if name not in _DECIDED}
    worth = _worth_of_a_row(old, decisions_at(counts, old_threshold or DEFAULT))
    for name, score in scores_of(shares).items():
        intervals[name] = share_interval(score, 0, worth * shares[name].whole)
    is_flagged = old.prior[1] >= threshold
    constant = np.outer([sum(decisions) - decisions.positives, decisions.positives], [not is_flagged, is_flagged])
    baseline = {name: score for name, score in old.baseline.items() if name not in _DECIDED}
    baseline |= scores_of(decision_shares(constant))
    update = {"spec": old.spec | {"threshold": goal}, "counts": counts}
    return old.model_copy(update=update | {"scores": scores, "intervals": intervals, "baseline": baseline})


def _worth_of_a_row(training: Training, decisions: Decisions) -> float:
    """Return how much of an independent row each held-out row is, going by the recorded interval of accuracy."""
    if "accuracy" not in training.intervals:
        return 1.0
    accuracy: Share = decision_shares(decisions.confusion)["accuracy"]
    low, high = share_interval(accuracy.part / accuracy.whole, 0, accuracy.whole)
    recorded_low, recorded_high = training.intervals["accuracy"]
    return min(1.0, ((high - low) / (recorded_high - recorded_low)) ** 2)


def _files(store: Store, live: Model, threshold: float) -> dict[str, bytes]:
    """Read the live version's files. Its report gains a line, since the rows that drew it are gone."""
    folder, _, graph = store.graph_key(live.name, live.version).rpartition("/")
    files = {file: store.files.read(f"{folder}/{file}") for file in store.files.files_under(folder)}
    files[GRAPH] = files.pop(graph)
    files.pop(MANIFEST, None)
    if REPORT in files:
        text = (
            f"This version has the network below, with a threshold of {threshold:g}. The report is the one from its "
            "training, so its figures about decisions are at the threshold that it had then."
        )
        banner = f'\\1<p id="threshold"><strong>{html.escape(text)}</strong></p>\n'
        files[REPORT] = _BANNER.sub(banner.encode(), files[REPORT], count=1)
    return files
