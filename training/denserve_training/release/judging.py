"""Gathers what the gate needs, through the serving code, and puts its checks together into a verdict."""

import numpy as np

from denserve_serving.errors import InputError, plural, show_all
from denserve_serving.inference.model import Model
from denserve_serving.store.compatibility import changes
from denserve_serving.store.deployment import Deployment
from denserve_serving.store.layout import Store
from denserve_training.data.holdout import has_same_clock, has_same_id
from denserve_training.evaluation.held_out import Answers
from denserve_training.evaluation.losses import Losses
from denserve_training.evaluation.threshold import pick_threshold
from denserve_training.release import gate
from denserve_training.release.comparison import Comparison, JudgedRows
from denserve_training.release.data_review import DataReview, review_data, settle_by_test, settle_without_test
from denserve_training.release.evaluation_set import EvaluationData, EvaluationSet, open_set
from denserve_training.release.rollouts import first_loadable
from denserve_training.release.verdict import FIRST, Check, Verdict
from denserve_training.tables.reader import describe_source

_MAX_CONTENDERS = 10
_NO_LOSS = "a model that answers with text or several values a row has no loss, so --test cannot score it"


def judge(store: Store, evaluation: EvaluationData, is_trial: bool, deployment: Deployment, new: Model) -> Verdict:
    """Decide whether `new` may take traffic: all of it or, if `is_trial`, a canary's or a shadow's share."""
    if deployment.live is None:
        return judge_first(store, evaluation, new)
    live = first_loadable(store, new.name, deployment.candidates)
    if live is None:
        return _refusal("live", f"the live version {deployment.live} does not load, so nothing can be compared")
    if differences := changes(live.manifest, new.manifest):
        return _refusal("callers", f"it changes what callers rely on: {'; '.join(differences)}")
    if evaluation.test is None and live.manifest.training is None:
        text = "the live version was not trained here, so it may have learned from these rows"
        return _refusal("rows", f"{text}: give new ones with --test FILE")
    rows = open_set(store, evaluation, new)
    review = review_data(store, deployment, live, new, evaluation.training)
    if rows.new is None or _are_too_few(rows, rows.new, evaluation):
        count = len(rows.new.rows) if rows.new else 0
        text = f"too few rows to judge: {plural(count, 'row')}{rows.left_out}"
        text += f", and {gate.MIN_ROWS} distinct ones are needed. Give more with --test FILE"
        return Verdict([*review.objections, Check("rows", False, text, {"rows": count})])
    try:
        return _compare(store, deployment, live, Comparison(rows, new, rows.new), evaluation, review, is_trial)
    except InputError as error:
        return Verdict([*review.objections, Check("scores", False, f"the versions cannot both be scored: {error}")])


def judge_first(store: Store, evaluation: EvaluationData, new: Model) -> Verdict:
    """Hold a version that has no champion to the baseline and its floors: on the test table, or on held-out rows."""
    checks = [FIRST]
    _require_goal_met(new)
    if any(tensor.name == new.manifest.output and tensor.dtype.kind == "O" for tensor in new.session.outputs):
        raise InputError(_NO_LOSS)
    rows = open_set(store, evaluation, new)
    if rows.new is None:
        if evaluation.test is not None:
            raise InputError(f"{describe_source(evaluation.test.source)} has no labelled rows to score{rows.left_out}")
        return Verdict([*checks, *gate.floors(evaluation.floors, {})], new.version)
    comparison = Comparison(rows, new, rows.new)
    _require_loss(comparison)
    scores = comparison.scores()
    if not np.isfinite(list(scores.values())).all():
        return _refusal("scores", "its score is NaN or infinite")
    if evaluation.test is not None:
        count = len(rows.new.rows)
        listed = ", ".join(f"{name} {score:.4g}" for name, score in scores.items())
        text = f"it was scored on {plural(count, 'row')} of the test file{rows.left_out}: {listed}"
        checks.append(Check("test", True, text, scores | {"rows": count}))
    checks.append(gate.not_worse_than_baseline(new.manifest.task, comparison.losses(rows.new)))
    return Verdict([*checks, *gate.floors(evaluation.floors, scores), *_file_notes(rows)], new.version)


def _compare(
    store: Store,
    deployment: Deployment,
    live: Model,
    comparison: Comparison,
    evaluation: EvaluationData,
    review: DataReview,
    is_trial: bool,
) -> Verdict:
    new = comparison.new
    _require_loss(comparison)
    losses = comparison.losses(comparison.answers)
    if not np.isfinite([losses.own.mean(), losses.baseline.mean()]).all():
        return _refusal("scores", "its score is NaN or infinite")

    pairing = comparison.pair_with(live)
    if pairing is None:
        text = f"too few rows are fair to both it and the live version {live.version}, {_why_unfair(live, new)}"
        checks = [Check("rows", True, f"{text}, so it is judged against the baseline and its floors alone")]
        best = new.version
    else:
        checks, best = comparison.against_champions(pairing, _contenders(store, deployment, live, new))
    if review.repaired:
        text = f"the live version learned from a leak in {show_all(review.repaired)}, which this data does not have"
        checks.append(Check("leak", True, text))

    finding = review.finding
    is_served = evaluation.training is not None and evaluation.training.table.served is not None
    is_tried = is_trial and finding is not None and finding.cause == "changed"
    # The latest rows that were served settle a doubt as a test table does.
    is_tested = evaluation.test is not None or (is_served and finding is not None and not is_tried)
    holds = None
    if is_served and finding is None and pairing is not None:
        holds = comparison.why_no_gain(pairing)
    if is_tested or pairing is None or review.repaired or _neither_has_skill(live, losses):
        checks.append(gate.beats_baseline(new.manifest.task, losses))
    elif not is_tried:  # Held-out rows from after a change cannot show what was learned from them.
        checks.append(gate.not_worse_than_baseline(new.manifest.task, losses))
    if finding is not None:
        if is_tested:
            evidence = "The test file" if evaluation.test is not None else "What was served last"
            checks.insert(0, settle_by_test(finding, comparison, checks, evidence))
        else:
            checks.insert(0, settle_without_test(finding, is_tried))
        pairing = None  # With other labels, the live version's recall is no standard.

    checks += comparison.decisions(live, pairing)
    try:
        _require_goal_met(new)
    except InputError as error:
        checks.append(Check("goal", False, str(error)))
    checks += gate.floors(evaluation.floors, comparison.scores())
    return Verdict([*review.objections, *checks, *_file_notes(comparison.rows)], best, holds)


def _neither_has_skill(live: Model, losses: Losses) -> bool:
    training = live.manifest.training
    return losses.skill.value <= 0 and (training is None or gate.promised_skill(training).value <= 0)


def _why_unfair(live: Model, new: Model) -> str:
    if live.manifest.training is not None and new.manifest.training is not None:
        before = live.manifest.training.holdout
        after = new.manifest.training.holdout
        if not has_same_id(before, after) or not has_same_clock(before, after):
            return "whose split was another"
    return "which has no network that held them out"


def _are_too_few(rows: EvaluationSet, answers: Answers, evaluation: EvaluationData) -> bool:
    if len(answers.rows) < gate.MIN_ROWS:
        return True
    return evaluation.test is None and len(np.unique(rows.clusters(answers.rows))) < gate.MIN_CLUSTERS


def _require_goal_met(model: Model) -> None:
    training = model.manifest.training
    if training is not None and training.counts is not None:
        pick_threshold(training.spec.get("threshold"), training.counts)


def _require_loss(comparison: Comparison) -> None:
    values = comparison.answers.values
    if comparison.new.manifest.task == "regression" and (values.ndim > 1 or values.dtype.kind == "O"):
        raise InputError(_NO_LOSS)


def _file_notes(rows: JudgedRows) -> list[Check]:
    return [Check("file", True, f"in the test file: {note.rstrip('.')}") for note in rows.notes]


def _contenders(store: Store, deployment: Deployment, live: Model, new: Model) -> list[Model]:
    """Load the latest versions that were live after the best on record, and that one, if they compare with `new`."""
    versions = deployment.candidates[:_MAX_CONTENDERS]
    if deployment.best in deployment.candidates:
        versions = [*versions[: deployment.candidates.index(deployment.best)], deployment.best]
    loaded = [first_loadable(store, new.name, [each]) for each in versions if each not in (live.version, new.version)]
    return [model for model in loaded if model is not None and not changes(model.manifest, new.manifest)]


def _refusal(name: str, reason: str) -> Verdict:
    return Verdict([Check(name, False, reason)])
