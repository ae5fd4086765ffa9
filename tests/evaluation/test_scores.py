"""Intervals, baselines and thresholds, from made-up answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from denserve_serving.errors import InputError
from denserve_serving.inference.decisions import Decider
from denserve_serving.store.manifest import Feature, Manifest
from denserve_training.evaluation.goals import read_goal
from denserve_training.evaluation.tally import Tally
from denserve_training.evaluation.threshold import about_goal, count_probabilities, decisions_at, pick_threshold


def decider(task, classes=None, threshold=None):
    features = [Feature(name="x")]
    manifest = Manifest(task=task, features=features, classes=classes, threshold=threshold, output="", meaning="values")
    return Decider(manifest, bounded=True)


BINARY = decider("binary", [0, 1], 0.5)


def answers(count, seed, offset=-1):
    random = np.random.default_rng(seed)
    probabilities = np.float32(1 / (1 + np.exp(-random.normal(offset, 1.5, count))))
    return probabilities, (random.random(count) < probabilities).astype(float)


@pytest.mark.parametrize(("rows", "offset", "copies"), [(300, -1, 1), (1000, -4.5, 1), (200, -1, 6)])
def test_intervals_hold_the_true_scores(rows, offset, copies):
    true = Tally(BINARY).add(*answers(400_000, 0, offset)).scores()
    held = dict.fromkeys(true, 0)
    for seed in range(1, 61):
        values, labels = (np.repeat(part, copies) for part in answers(rows, seed, offset))
        card = Tally(BINARY).add(values, labels, clusters=np.arange(len(labels)) // copies).card()
        for name in true:
            low, high = card.intervals.get(name, (0, 1))
            held[name] += low <= true[name] <= high
    assert min(held.values()) >= 52, held


def test_an_interval_is_about_as_wide_as_the_textbooks():
    values, labels = answers(20_000, 0)
    card = Tally(BINARY).add(values, labels).card()
    accuracy = card.scores["accuracy"]
    assert np.ptp(card.intervals["accuracy"]) == pytest.approx(
        4 * (accuracy * (1 - accuracy) / 20_000) ** 0.5, rel=0.35
    )
    assert (card.rows, card.positives) == (20_000, labels.sum())


def test_a_perfect_score_on_few_rows_is_not_certain():
    card = Tally(BINARY).add(np.float32([0.1] * 10 + [0.9] * 10), np.repeat([0.0, 1.0], 10)).card()
    assert card.scores["auc"] == 1
    assert card.intervals["auc"][0] < 0.9


@pytest.mark.parametrize(
    ("made", "prior", "constant", "labels"),
    [
        (BINARY, [0.7, 0.3], 0.3, [0, 0, 1, 1, 1]),
        (decider("multiclass", [0, 1, 2]), [0.2, 0.5, 0.3], [0.2, 0.5, 0.3], [0, 1, 1, 2, 2]),
        (decider("regression"), [1e9 + 2], 1e9 + 2, [1e9, 1e9 + 1, 1e9 + 7, 1e9 + 3, 1e9]),
    ],
)
def test_the_baseline_is_the_score_of_a_constant_answer(made, prior, constant, labels):
    values = np.array([constant] * 5)
    labels = np.array(labels, float)
    card = Tally(made, prior).add(values[:2] * 0.9, labels[:2]).add(values[2:], labels[2:]).card()
    assert card.baseline == pytest.approx(Tally(made).add(values, labels).scores())


@pytest.mark.parametrize(
    ("goal", "flagged"),
    [("f1", 4), ("precision=1", 2), ("recall=0.7", 4), ("recall=1", 8), ("top=34%", 3), ("cost=1:3", 2)],
)
def test_a_goal_flags_the_right_rows(goal, flagged):
    probabilities = np.linspace(0.9, 0.1, 9)
    counts = count_probabilities(probabilities, np.array([1, 1, 0, 1, 0, 0, 0, 1, 0]))
    threshold = pick_threshold(goal, counts)
    assert (probabilities >= threshold).sum() == flagged
    assert "too few rows" in about_goal(goal, threshold, counts)[0]


def test_goals_are_met_for_rare_events():
    values, labels = answers(200_000, 0, offset=-8)
    counts = count_probabilities(values, labels)
    assert np.mean(values >= pick_threshold("top=1%", counts)) == pytest.approx(0.01, rel=0.02)
    assert np.mean(values[labels == 1] >= pick_threshold("recall=0.9", counts)) == pytest.approx(0.9, abs=0.01)
    with pytest.raises(InputError, match="no threshold gives a precision"):
        pick_threshold("precision=0.9", count_probabilities(values, labels * (values < 0.01)))


def test_a_cost_goes_by_the_probabilities_unless_they_are_clearly_off():
    values, labels = answers(20_000, 0)
    assert pick_threshold("cost=9:1", count_probabilities(values, labels)) == 0.1
    assert pick_threshold("cost=9:1", count_probabilities(values**3, labels)) == pytest.approx(0.001, rel=0.8)


@given(st.lists(st.floats(0, 1, width=32), min_size=1, max_size=30), st.integers(0, 1000))
def test_counts_give_the_decisions_that_the_service_makes(probabilities, thousandths):
    values = np.float32([*probabilities, thousandths / 1000])
    counts = count_probabilities(values, np.ones(len(values)))
    assert decisions_at(counts, thousandths / 1000).flagged == BINARY.picks(values, thousandths / 1000).sum()


@pytest.mark.parametrize(
    ("text", "goal"), [(".3", 0.3), ("F1", "f1"), ("Cost = 9", "cost=9:1"), ("top=0.5%", "top=0.5%"), ("30%", 0.3)]
)
def test_goals_are_read(text, goal):
    assert read_goal(text) == goal


@pytest.mark.parametrize("text", ["2", "top=5", "top=0%", "cost=0:1", "cost=1:0", "recall=120%", "best", "nan", ""])
def test_other_goals_are_refused(text):
    with pytest.raises(ValueError, match="expected"):
        read_goal(text)
