"""Which rows are held out, with no option but the target, and which labels are left out."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.retraining import worlds
from denserve_serving.errors import InputError
from denserve_serving.store.manifest import Holdout
from denserve_training.data import holdout
from denserve_training.data.dataset import make_dataset
from denserve_training.data.table import read_table
from denserve_training.data.wild_labels import find_wild
from denserve_training.spec import make_spec
from denserve_training.tables.options import FileOptions

RANDOM = np.random.default_rng
START = pd.Timestamp("2024-01-01")


def read(frame, **options):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return read_table(table, FileOptions(), make_spec(None, {"target": "y"} | options), None)


def split(frame, **options):
    return make_dataset(read(frame, **options))


def straddles(data, values):
    values = np.asarray(values)[data.order]
    return any(set(values[fold.learning]) & set(values[fold.held_out]) for fold in data.folds)


def names(data):
    return [feature.name for feature in data.features]


SNAPSHOTS = worlds.snapshots(0)
NUMBERS = pd.factorize(SNAPSHOTS.customerID)[0]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("customerID", SNAPSHOTS.customerID),
        ("who", SNAPSHOTS.customerID),
        ("account", NUMBERS + 5000),
        ("patient_id", NUMBERS * 7919),
        ("who", SNAPSHOTS.customerID.where(NUMBERS % 10 > 0, "")),
    ],
    ids=["named", "text", "serial numbers", "scattered numbers", "some blank"],
)
def test_a_repeated_entity_stays_together_and_is_no_feature(name, ids):
    data = split(SNAPSHOTS.drop(columns="customerID").assign(**{name: ids}))
    assert data.rule.columns == [name]
    assert name not in names(data)
    assert not straddles(data, np.where(ids == "", np.arange(len(ids)), ids))
    assert "identifies a repeated entity" in data.rule.reason


def test_an_entity_is_found_when_it_is_dropped_or_mostly_seen_once():
    assert split(SNAPSHOTS, drop=["customerID"]).rule.columns == ["customerID"]
    few_return = SNAPSHOTS[(NUMBERS % 5 == 0) | (SNAPSHOTS.index % 4 == 0)]
    assert split(few_return).rule.columns == ["customerID"]


def test_an_entity_is_found_when_its_features_are_measured_with_noise():
    random = RANDOM(0)
    measures = np.repeat(random.normal(size=(400, 8)), 6, axis=0) + random.normal(0, 0.5, (2400, 8))
    frame = pd.DataFrame(measures).add_prefix("m").assign(who=np.arange(2400) // 6 + 1000, y=np.arange(2400) // 6 % 2)
    assert split(frame).rule.columns == ["who"]


def test_a_quantity_that_identifies_an_entity_groups_it_and_stays_a_feature():
    data = split(SNAPSHOTS.drop(columns="customerID"))
    assert data.rule.rule == holdout.BY_ID
    assert data.rule.columns[0] in names(data)


def test_another_name_for_the_entity_is_left_out_too():
    assert "email" not in names(split(SNAPSHOTS.assign(email=SNAPSHOTS.customerID + "@example.com")))


def test_a_merchant_with_a_steady_label_is_a_feature():
    merchants = RANDOM(0).integers(100, size=4000)
    data = split(worlds.churn(0, 4000).assign(merchant_id=merchants, region=merchants % 4, y=merchants % 2))
    assert data.rule.rule == holdout.BY_FEATURES
    assert len(data.features[names(data).index("merchant_id")].categories) == 100


def test_a_column_with_a_type_is_never_the_entity():
    data = split(SNAPSHOTS, types={"customerID": "category"})
    assert "customerID" in names(data)
    assert data.rule.columns != ["customerID"]


def test_neither_copies_nor_measures_of_one_thing_make_an_entity():
    size = RANDOM(0).integers(200, size=3000)
    measures = pd.DataFrame({f"m{k}": size * k + RANDOM(k).integers(3, size=3000) for k in range(1, 6)})
    assert split(measures.assign(y=size % 2)).rule.rule == holdout.BY_FEATURES
    assert split(pd.concat([worlds.churn(0)] * 3)).rule.rule == holdout.BY_FEATURES


def with_days(frame, name="day", first=START, days=365):
    return frame.assign(**{name: first + pd.to_timedelta(RANDOM(1).integers(days, size=len(frame)), "D")})


def years(frame, name):
    return (frame[name] - frame[name].min()).dt.days / 365


PRICES = worlds.prices(0, 3000)
DATED = with_days(PRICES)
WALK = worlds.random_walk(0)


@pytest.mark.parametrize(
    ("frame", "column"),
    [
        (WALK, "at"),
        (worlds.daily(0), "day"),
        (DATED.assign(y=DATED.y + 15 * years(DATED, "day")), "day"),
        (DATED.assign(y=DATED.y + 40 * (years(DATED, "day") - 0.5) * DATED.rating), "day"),
        (
            WALK.assign(at=WALK["at"].astype("datetime64[s]").astype(int)).rename(columns={"at": "timestamp"}),
            "timestamp",
        ),
        (WALK.assign(year=WALK["at"].dt.year, month=WALK["at"].dt.month).drop(columns="at"), "year, month"),
    ],
    ids=["a walk", "days with luck", "a trend", "a changing effect", "a timestamp", "parts of a date"],
)
def test_where_time_matters_the_latest_rows_are_held_out(frame, column):
    data = split(frame.sample(frac=1, random_state=0))
    [fold] = data.folds
    assert data.rule.time.column == column
    assert data.times[fold.learning].max() < data.times[fold.held_out].min()
    assert "time matters" in data.rule.reason


@pytest.mark.parametrize("name", ["birth_date", "DOB", "d"])
def test_a_birth_date_is_no_time_even_where_age_matters(name):
    born = with_days(PRICES, name, pd.Timestamp("1945-01-01"), 60 * 365)
    age = years(born, name)
    assert split(born.assign(y=born.y + 3 * age + 30 * (age > 45))).rule.time is None


def test_dates_that_do_not_matter_or_only_repeat_are_no_time():
    assert "Time does not seem to matter" in split(DATED).rule.reason
    assert split(DATED.assign(y=DATED.y + 30 * (DATED.day.dt.day_of_week > 4))).rule.time is None
    joined = START + pd.to_timedelta(RANDOM(0).integers(2000, size=600)[NUMBERS], "D")
    assert split(SNAPSHOTS.assign(joined=joined)).rule.time is None


def test_options_overrule_what_is_found():
    assert split(WALK, no_time=True).rule.time is None
    assert split(WALK.assign(n=np.arange(len(WALK)) // 5), id="n").rule.time is None
    assert split(DATED, time="DAY").rule.time.column == "day"
    assert split(PRICES.assign(row=range(3000)), time="row").rule.time.cutoff == 2549
    assert split(WALK, drop=["at"]).rule.time.column == "at"


def test_entities_and_time_together_judge_on_later_rows_of_other_entities():
    months = START + pd.to_timedelta(SNAPSHOTS.index % 4 * 30, "D")
    data = split(SNAPSHOTS.assign(month=months), time="month")
    assert not straddles(data, SNAPSHOTS.customerID)
    assert not straddles(data, months)
    assert len(data.held_out) == 600


def test_a_window_keeps_the_latest_rows():
    data = split(DATED, window="90d")
    assert sorted(data.order) == sorted(DATED.index[DATED.day > DATED.day.max() - pd.Timedelta(days=90)])


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (PRICES, {"window": "90d"}, "name that column with --time"),
        (PRICES, {"time": "plan"}, "needs dates or numbers"),
        (PRICES, {"time": "age", "window": "9d"}, "--window needs dates"),
        (PRICES.assign(day=START), {"time": "day"}, "two different times"),
        (DATED, {"window": "soon"}, "such as"),
        (DATED, {"time": "day", "no_time": True}, "cannot go with"),
        (DATED.assign(day=[pd.Timestamp("2204-01-01"), *DATED.day[1:]]), {"window": "9w"}, "2204-01-01"),
    ],
)
def test_a_time_that_cannot_be_used_names_the_cause(frame, options, cause):
    with pytest.raises(InputError, match=cause):
        split(frame, **options)


@pytest.mark.parametrize("row", range(12))
def test_one_much_repeated_row_or_id_does_not_swell_the_held_out_share(row):
    frame = pd.concat([PRICES, PRICES.iloc[[row] * 1500]], ignore_index=True)
    assert len(split(frame).held_out) / len(frame) == pytest.approx(0.15, abs=0.02)
    guests = frame.assign(who=np.where(frame.index < 3000, frame.index, -row))
    assert len(split(guests, id="who").held_out) / len(frame) < 0.15


def test_a_small_table_a_rare_class_and_a_heavy_tail_hold_every_row_out_once():
    for frame in (worlds.small(0), worlds.rare(0), worlds.claims(0)):
        assert split(frame).held_out.tolist() == list(range(len(frame)))


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=50), st.integers(1, holdout.ALL_FOLDS))
def test_no_fold_learns_from_what_it_holds_out_and_the_first_is_format_1s(hashes, folds):
    hashes = np.array(hashes, np.uint64)
    rule = Holdout(rule=holdout.BY_FEATURES, columns=[], share=holdout.SHARE, folds=folds)
    found = holdout.split_rows(rule, holdout.RowKeys(hashes, hashes, {}, {}))
    assert found[0].held_out.tolist() == np.flatnonzero(hashes < np.uint64(0.15 * 2.0**64)).tolist()
    for fold in found:
        assert sorted([*fold.learning, *fold.held_out]) == list(range(len(hashes)))


@pytest.mark.parametrize(
    "wild", [{7: 999_999}, {7: 5000}, {7: -9999, 8: 1e12}, dict.fromkeys(range(40), 9999)], ids=str
)
def test_wild_labels_are_found(wild):
    labels = PRICES.y.to_numpy().copy()
    labels[list(wild)] = list(wild.values())
    assert find_wild(labels).tolist() == list(wild)


def test_heavy_tails_are_left_alone():
    flagged = 0
    for seed in range(100):
        random = RANDOM(seed)
        large_claims = random.exponential(1000, 2000) * np.where(random.random(2000) < 0.01, 200, 1)
        tails = [
            random.pareto(1.1, 1500),
            random.lognormal(0, 2.5, 300),
            random.lognormal(7, 1.5, 3000) * (random.random(3000) < 0.03),
            random.negative_binomial(0.1, 0.05, 2000).astype(float),
            random.standard_cauchy(2000),
            large_claims,
        ]
        flagged += sum(len(find_wild(labels)) > 0 for labels in tails)
    assert flagged <= 2


def test_a_wild_label_is_named_with_its_row_and_does_not_add_a_class():
    frame = worlds.small(0)
    frame.loc[41, "y"] = 999_999
    target = read(frame).target
    assert target.task == "binary"
    assert "999999 in row 42" in target.wild
    assert read(frame, keep_wild_labels=True).target.task == "multiclass"
