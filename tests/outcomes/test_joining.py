"""Which prediction an outcome is for, and what is kept."""

import json
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.churn import DAY, START, append_log, customers, iso, line

from denserve_serving.inference.ids import id_key
from denserve_serving.store.layout import Store
from denserve_training.outcomes import log_index, matching
from denserve_training.outcomes.book import open_book
from denserve_training.outcomes.incoming import OutcomeTable

PAST = START - 3650 * DAY


def matches(site):
    """Return each outcome's key and label, with the probability that it was matched to."""
    with open_book(Store(site.store), "churn", site.log, print) as book:
        return [(row["key"], row["label"], row["answer"] and row["answer"][0]) for row in book.ledger.to_pylist()]


def take_in(site, text, *options, status=0):
    path = site.log.parent / "labels.csv"
    path.write_text(text)
    return site.run("outcomes", "churn", path, "--json", *options, status=status).json


ASKED = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30), st.integers(1, 2)), max_size=8)
HAPPENED = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 30), st.sampled_from(["yes", "no"])), max_size=5)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(ASKED, HAPPENED), min_size=1, max_size=3))
def test_each_outcome_has_its_ids_latest_prediction_in_whatever_order_they_come(site, monkeypatch, nights):
    monkeypatch.setattr(log_index, "_PART_BYTES", 400)
    monkeypatch.setattr(matching, "_BATCH_ROWS", 3)
    asked = set()
    labels = {}
    with tempfile.TemporaryDirectory() as name:
        for predictions, outcomes in nights:
            for customer, time, worker in predictions:
                append_log(Path(name), [line(START + time, customer), line(START, 4, model="other")], pid=worker)
                asked.add((customer, time))
            labels |= {(customer, time): label for customer, time, label in outcomes}
            rows = [
                {"customer": customer, "time": iso(START + time), "churn": label} for customer, time, label in outcomes
            ]
            with open_book(Store(site.store), "churn", Path(name), print) as book:
                book.update(OutcomeTable(pa.Table.from_pylist(rows)) if rows else None)
    found = {
        (int(row["key"]), row["time"] - START): (row["label"], row["served"] and row["served"] - START)
        for row in book.ledger.to_pylist()
    }
    assert found == {
        (customer, time): (label, max((at for who, at in asked if who == customer and at <= time), default=None))
        for (customer, time), label in labels.items()
    }


def test_sending_again_changes_nothing_and_a_correction_keeps_its_prediction(site):
    append_log(site.log, [line(PAST, 1, 0.1), line(PAST + 1, 1, 0.2), line(PAST, 2, 0.3)])
    first = take_in(site, "customer,churn\n1,yes\n2,no\n3,no\n4,\n")
    assert (first["taken_in"]["new"], first["unmatched"]) == (3, 1)
    append_log(site.log, [line(pd.Timestamp.now("UTC").timestamp(), customer, 0.9) for customer in (1, 3)])
    again = take_in(site, "customer,churn\n1,no\n2,no\n3,no\n")
    assert again["taken_in"] == {"new": 0, "corrected": 1, "unchanged": 2}
    assert matches(site) == [("1", "no", 0.2), ("2", "no", 0.3), ("3", "no", None)]


def test_a_prediction_with_two_outcomes_is_scored_once_by_the_first(site):
    append_log(site.log, [line(START, 1, 0.1)])
    result = take_in(site, "customer,churn,time\n1,yes,2030-03-01\n1,no,2030-02-01\n")
    assert result["repeats"] == 1
    assert (result["versions"]["1"]["rows"], result["versions"]["1"]["positives"]) == (1, 0)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Churn export\n\nCHURN;Customer;Time\n YES ;0007.0;13/01/2030 09:30\n\n", ()),
        ("customer\tleft\tclosed\n7\tyes\t2030-01-13T10:30:00+01:00\n", ("--target", "left", "--time", "closed")),
        ("customer,churn,time\n7,yes,2030-01-13 10:30\n", ("--timezone", "Europe/Paris")),
        ('[{"customer": 7, "churn": "yes", "time": "2030-01-13T09:30:00Z"}]', ()),
    ],
)
def test_a_file_as_people_save_it(site, text, options):
    happened = START + 6 * DAY + 9.5 * 3600
    append_log(site.log, [line(happened - 60, 7, 0.1), line(happened + 60, 7, 0.2)])
    take_in(site, text, *options)
    assert matches(site) == [("7", "yes", 0.1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("client,churn\n1,yes\n", 'needs "customer", or else "request_id" and "row"'),
        ("customer,left\n1,yes\n", 'no column "churn"'),
        ("customer,churn\n1,yes\n2,maybe\n", 'row 2: the label "maybe" is not one of "no", "yes"'),
        ("customer,churn\n1,yes\n,no\n", "row 2 has a label, and no id"),
        ("customer,churn,time\n1,yes,2030-01-01\n2,no,soon\n", 'row 2: column "time" must be a date'),
        ("request_id,row,churn\na,0,yes\n", '"row" counts from 1'),
    ],
)
def test_a_bad_file_is_refused_whole(site, text, cause):
    assert cause in take_in(site, text, status=2)["error"]
    assert matches(site) == []


@pytest.mark.parametrize(
    ("one", "other"), [(7, "007"), (7.0, " 7 "), ("AB-1", "ab-1"), (12345678901, "1.2345678901e+10")]
)
def test_spellings_of_one_id(one, other):
    assert id_key(one) == id_key(other) is not None


def test_ids_that_differ_only_in_mixed_case_stay_apart():
    assert id_key("001Ab9r") != id_key("001Ab9R")


def test_rows_of_format_1_are_counted_within_their_request_even_across_files(site, monkeypatch):
    monkeypatch.setattr(log_index, "_PART_BYTES", 400)
    lines = [line(PAST, None, row / 10, request_id="r") for row in range(1, 8)]
    append_log(site.log, [line(PAST, None, 0.9, request_id="q"), *lines[:5]], number=1)
    append_log(site.log, lines[5:], number=2)
    take_in(site, "request_id,row,churn\nr,1,no\nr,4,no\nr,7,yes\nr,8,no\n")
    assert [probability for _, _, probability in matches(site)] == [0.1, 0.4, 0.7, None]


def test_half_a_line_waits_and_a_damaged_one_is_counted(site):
    path = append_log(site.log, [line(PAST, 1)])
    text = json.dumps(line(PAST, 2)) + "\n"
    path.write_text(path.read_text() + "\0\0\0\n" + text[:50])
    assert "1 line of the log" in site.run("outcomes", "churn").err
    assert take_in(site, "customer,churn\n1,no\n2,no\n")["unmatched"] == 1
    path.write_text(path.read_text() + text[50:])
    assert site.outcomes().unmatched == 0


def test_labelled_rows_outlive_the_log_until_their_own_cap(site):
    frame = site.log_day(0, customers(300, 10_000)).assign(time=[iso(START + DAY + at) for at in range(300)])
    site.outcomes(frame)
    for path in site.log.glob("*.jsonl"):
        path.unlink()
    assert site.outcomes().versions["1"].rows == 300
    assert site.outcomes(max_outcomes=200).versions["1"].rows == 200
    assert site.outcomes(frame[:150]).outcomes == 200
    assert matches(site)[0][0] == "10100"
    assert len(pd.read_parquet(site.log / "outcomes/churn/rows")) == 200
    assert not list((site.log / "outcomes/churn/index").iterdir())


def test_erasing_leaves_nothing_of_an_id_in_any_file(site):
    secret = {"age": 41.2345, "spend": 1, "calls": 1, "plan": "pro"}
    lines = [line(PAST + at, "secret", features=secret, request_id=f"r{at}") for at in range(3)]
    path = append_log(site.log, [*lines, line(PAST, "other", 0.3)])
    take_in(site, "customer,request_id,row,churn\nsecret,,,yes\nother,,,no\n,r0,1,no\n")
    assert "Erased 2 outcomes and 3 lines" in site.run("outcomes", "churn", "--erase", "SECRET").err
    for file in filter(Path.is_file, site.log.rglob("*")):
        text = pd.read_parquet(file).to_csv() if file.suffix == ".parquet" else file.read_text()
        assert "secret" not in text and "41.2345" not in text, file
    assert [json.loads(text)["features"] == {} for text in path.read_text().splitlines()] == [True, True, True, False]
    assert site.outcomes().versions["1"].rows == 1
    assert matches(site) == [("other", "no", 0.3)]


def test_no_other_user_can_read_the_folder(site):
    site.outcomes(site.log_day(-3650, customers(5, 10_000)))
    assert [path for path in (site.log / "outcomes").rglob("*") if path.stat().st_mode & 0o007] == []
