"""Reviews tonight's table beside the live version's, and says what can settle a doubt about its labels."""

from contextlib import suppress
from dataclasses import dataclass, field

from denserve_serving.errors import InputError, LoadError
from denserve_serving.inference.model import Model
from denserve_serving.store.compatibility import changes
from denserve_serving.store.deployment import Deployment
from denserve_serving.store.layout import Store
from denserve_serving.store.manifest import Manifest
from denserve_training.evaluation.held_out import Answers, answer_folds, unseen_answers
from denserve_training.release import feature_checks
from denserve_training.release.comparison import Comparison
from denserve_training.release.evaluation_set import TrainingRows
from denserve_training.release.feature_checks import Records
from denserve_training.release.gate import MIN_ROWS
from denserve_training.release.label_checks import Finding, diagnose
from denserve_training.release.verdict import Check

_MAX_EARLIER_VERSIONS = 10
_HOW_TO_SETTLE = {
    "changed": "To settle which, give --test FILE with fresh rows whose labels you trust, or try it with --shadow",
    "share": "If the new share is right, give --test FILE with fresh rows that bear it out",
}


@dataclass(frozen=True)
class DataReview:
    objections: list[Check] = field(default_factory=list)
    finding: Finding | None = None  # About the labels. A test table, or a trial, may settle it.
    repaired: list[str] = field(default_factory=list)  # Features that no longer give the label away.


def review_data(
    store: Store, deployment: Deployment, live: Model, new: Model, training: TrainingRows | None
) -> DataReview:
    if training is None or live.manifest.training is None or new.manifest.training is None:
        return DataReview()
    records = Records(live.manifest, live.manifest.training, new.manifest, new.manifest.training)
    moved = feature_checks.moved_features(records, training.table, training.data)
    repaired = feature_checks.repaired_leaks(records, moved, _earlier_manifests(store, deployment, new))
    broken = feature_checks.broken_data(records, training.table, repaired)
    answers = None
    if not repaired:  # The answers of a version that leaned on a leak say nothing about the labels.
        with suppress(InputError):  # The comparison reports rows that it cannot answer.
            answers = _answers_to_review(store, live, training)
    finding = diagnose(records, training.data, answers)
    live_still_fits = finding is None or finding.cause == "share"
    collapsed = feature_checks.collapsed_features(training.data)
    if leaks := feature_checks.new_leaks(records, moved, collapsed, live_still_fits):
        return DataReview([*leaks, *broken])
    return DataReview(broken, finding, [new.manifest.features[index].name for index in repaired])


def _answers_to_review(store: Store, live: Model, training: TrainingRows) -> Answers | None:
    """Answer rows that the live version never learned from or, if too few are known, tonight's held-out rows.

    These answers test the labels, and score no version. If it learned from the rows, good labels only look better.
    """
    unseen = unseen_answers(store, live, training.table, training.data)
    if unseen is not None and len(unseen.rows) >= MIN_ROWS:
        return unseen
    return answer_folds([live], [training.data.held_out], training.table, training.data)


def settle_by_test(finding: Finding, on_test: Comparison, checks: list[Check], evidence: str) -> Check:
    """Pass a finding if the new version has passed its `checks` on the `evidence`, whose shares agree with it."""
    if finding.cause == "inverted":  # The test table may come from the same export.
        return _check(finding, False)
    is_borne_out = all(check.passed for check in checks)
    if finding.shift is not None:
        rows = on_test.answers.rows
        is_borne_out &= finding.shift.is_borne_out_by(on_test.rows.labels[rows], on_test.rows.weights[rows])
    if is_borne_out:
        return _check(finding, True, f"{evidence} bears the new version out")
    return _check(finding, False, f"{evidence} does not bear the new version out")


def settle_without_test(finding: Finding, is_tried: bool) -> Check:
    if is_tried:
        return _check(finding, True, "It is tried beside the live version")
    return _check(finding, False, _HOW_TO_SETTLE.get(finding.cause))


def _check(finding: Finding, passed: bool, sequel: str | None = None) -> Check:
    text = finding.text
    if sequel is not None:
        text += f". {sequel}"
    return Check("labels", passed, text, finding.figures)


def _earlier_manifests(store: Store, deployment: Deployment, new: Model) -> list[Manifest]:
    """Read the manifests of the latest versions that were live before the live one, and that compare with `new`."""
    found = []
    for version in deployment.candidates[1 : _MAX_EARLIER_VERSIONS + 1]:
        with suppress(LoadError):
            manifest = store.manifest(new.name, version)
            if manifest is not None and not changes(manifest, new.manifest):
                found.append(manifest)
    return found
