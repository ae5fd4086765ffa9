"""What training makes of a column."""

import csv
from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from denserve_serving.errors import InputError
from denserve_serving.inference.dates import format_date
from denserve_training.data.dataset import make_dataset
from denserve_training.data.table import read_table
from denserve_training.spec import Spec
from denserve_training.tables.options import FileOptions

COUNT = 60
N = range(COUNT)
DAYS = [date(2023, 1, 13) + timedelta(9 * n) for n in N]


@pytest.fixture
def table(tmp_path):
    def table(columns, options=None, delimiter=",", **spec):
        columns = {"other": [n * 7 % 11 for n in N], "y": [n % 2 for n in N]} | columns
        with (tmp_path / "t.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([columns, *zip(*columns.values(), strict=True)])
        return read_table(tmp_path / "t.csv", options or FileOptions(), Spec(target="y", **spec), None)

    return table


@pytest.fixture
def column(table):
    def column(cells, name="x", **settings):
        found = table({name: cells}, **settings)
        return next(reading for reading in [*found.features, *found.left_out] if reading.name == name)

    return column


def days(reading):
    return [format_date(seconds)[:10] for seconds in reading.data]


@pytest.mark.parametrize("spelling", ["₹{:.1f}", "{:.1f} kg", "{:.1f}%", " ${:,.2f} ", "{:.1f} zł", "EUR {:.1f}"])
def test_numbers_in_one_unit_are_numbers(column, spelling):
    assert column([spelling.format(n * 40.5) for n in N]).data.tolist() == [n * 40.5 for n in N]


def test_accountants_negatives_and_zeros(column):
    assert column([" $(10.50)", " $11.50 ", " $-   "] * 20).data[:3].tolist() == [-10.5, 11.5, 0]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"{'$€'[n % 2]}{n}" for n in N], "units are not converted"),
        ([f"{n}{'.,'[n % 2]}5" for n in N], "other cells show a decimal point"),
    ],
)
def test_numbers_that_cannot_be_compared_stop_training(column, cells, cause):
    with pytest.raises(InputError, match=cause):
        column(cells)


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_a_point_that_may_mark_thousands_needs_proof_or_the_option(table, column, delimiter):
    cells = [f"{10 + n}.{600 + n}" for n in N]
    with pytest.raises(InputError, match="--decimal"):
        column(cells, delimiter=delimiter)
    assert column(cells, delimiter=delimiter, options=FileOptions(decimal=",")).data[0] == 10600
    assert table({"x": cells, "rate": ["0,5"] * COUNT}, delimiter=delimiter).features[1].data[0] == 10600
    assert table({"x": cells, "rate": ["0.5"] * COUNT}, delimiter=delimiter).features[1].data[0] == 10.6


def test_a_doubtful_number_among_categories_stops_nothing(column):
    assert column(["250.001", "V45", "E11"] * 20, delimiter=";").kind == "category"


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d 09:30:00 UTC", "%A, %B %d, %Y", "%d %b %Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y"]
)
def test_dates_are_found_in_their_usual_spellings(column, spelling):
    assert days(column([day.strftime(spelling) for day in DAYS])) == list(map(str, DAYS))


@pytest.mark.parametrize(
    "spelling", ["%Y%m%d", "%d%m%Y", "%y-%m-%d", "%y/%m/%d", "day %j of %Y", "%Y-%d-%m", "%m.%d.%Y"]
)
def test_the_date_format_always_works(column, spelling):
    cells = [day.strftime(spelling) for day in DAYS]
    assert days(column(cells, options=FileOptions(date_format=spelling))) == list(map(str, DAYS))


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d"])
def test_a_year_that_may_come_first_stops_training_and_names_the_format(column, spelling):
    with pytest.raises(InputError, match=f'--date-format .* or "{spelling}"'):
        column([day.strftime(spelling) for day in DAYS])


def test_the_date_format_is_a_rule(column):
    day_first = FileOptions(date_format="%d/%m/%Y")
    assert days(column(["03/04/2021 10:00", "05/06/2021 11:00"] * 30, options=day_first))[0] == "2021-04-03"
    with pytest.raises(InputError, match='got "03/25/2021": --date-format is'):
        column(["03/25/2021", "04/26/2021"] * 30, options=day_first)


def test_one_date_column_shows_the_order_of_another(table):
    found = table({"start": ["03/04/2021", "05/06/2021"] * 30, "end": ["25/04/2021", "26/06/2021"] * 30})
    assert days(found.features[1])[0] == "2021-04-03"


@pytest.mark.parametrize("years", [range(1950, 1980), range(1935, 2005, 3), range(1995, 2025), range(2028, 2036)])
def test_two_digit_years_fall_in_the_likely_century(column, years):
    dates = [date(years[n % len(years)], 3, 13) for n in N]
    reading = column([day.strftime("%d/%m/%y") for day in dates], options=FileOptions(date_format="%d/%m/%y"))
    assert days(reading) == list(map(str, dates))


@pytest.mark.parametrize("per_second", [1, 1000, 10**9])
def test_counts_since_1970_are_dates_when_the_user_says_so(column, per_second):
    counts = [(day - date(1970, 1, 1)).days * 86_400 * per_second for day in DAYS]
    assert days(column(counts, types={"x": "date"})) == list(map(str, DAYS))


def test_a_spreadsheets_count_of_days_is_refused_as_that(column):
    with pytest.raises(InputError, match="spreadsheet's count of days"):
        column([45_000 + n for n in N], types={"x": "date"})


def test_times_with_and_without_offsets_need_a_zone(column):
    cells = ["2025-01-15 12:00", "2025-07-15T12:00:00Z", "2025-01-15T12:00:00+01:00"] * 20
    with pytest.raises(InputError, match="--timezone"):
        column(cells)
    local = [format_date(seconds) for seconds in column(cells, timezone="america/denver").data[:3]]
    assert local == ["2025-01-15T12:00:00", "2025-07-15T06:00:00", "2025-01-15T04:00:00"]


def test_options_that_change_a_columns_reading_hold_out_the_same_rows(table):
    columns = {"when": [f"{day}T12:00:00Z" for day in DAYS], "unit": ["mW", "MW", "NA"] * 20}
    plain = make_dataset(table(columns))
    other = make_dataset(table(columns, timezone="Asia/Tokyo", as_written=["unit"]))
    assert other.order[other.folds[0].held_out].tolist() == plain.order[plain.folds[0].held_out].tolist()


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("branch", ["01067", "10115", "80331"], "category"),
        ("zip", [10115, 80331, 20095], "category"),
        ("MCC", [5411, 5812, 5999], "category"),
        ("postalCode", [10115, 80331, 20095], "category"),
        ("lines_of_code", [100, 200, 300], "number"),
        ("zip_population", [100, 200, 300], "number"),
        ("term", ["36 months", "60 months", "12 months"], "category"),
        ("season", ["2010-11", "2011-12", "2012-13"], "category"),
    ],
)
def test_codes_are_categories(column, name, cells, kind):
    assert column(cells * 20, name).kind == kind


def test_merged_spellings_and_missing_words_are_named_and_can_be_kept(column):
    cells = ["mW", "MW", "NA"] * 20
    assert '"MW" and "mW" (--as-written x keeps them apart)' in column(cells).note
    assert '"NA" read as missing (--as-written x' in column(cells).note
    assert column(cells, as_written=["x"]).data.names == ["MW", "NA", "mW"]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("merchant_id", [f"m{n % 45}" for n in N], "named as an id, with 45 different values in 60 rows"),
        ("weight", [f"{n} {('kg', 'lb')[n % 2]}" for n in N], 'numbers in the units "kg", "lb"'),
        ("wann", [f"{n % 28 + 1}. März {1990 + n}" for n in N], "--date-format"),
        ("zip", [10_000 + 7 * n for n in N], "named as a code, with 60 different values"),
        ("note", [f"call {n} back" for n in N], 'text such as "call 0 back", with 60 different values'),
    ],
)
def test_a_column_that_is_left_out_gets_its_true_reason(column, name, cells, reason):
    reading = column(cells, name)
    assert reading.kind is None
    assert reason in reading.note


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["1.10", "1.2", "1.3"], ["1.10", "1.2", "1.3"]),
        (["007", "010", "042"], ["007", "010", "042"]),
        (["9007199254740993", "9007199254740992", "1"], ["1", "9007199254740992", "9007199254740993"]),
        (["10%", "20%", "30%"], ["10%", "20%", "30%"]),
        (["0.5", "1.5", "2"], [0.5, 1.5, 2]),
    ],
)
def test_labels_stay_as_written(table, labels, classes):
    target = table({"y": labels * 20}, task="multiclass").target
    assert target.classes == classes
    assert len(np.unique(target.labels)) == 3


def test_a_label_that_is_read_as_missing_is_named_and_can_be_kept(table):
    columns = {"y": ["EU", "NA", "APAC"] * 20}
    assert 'The label "NA" is read as missing: --as-written y keeps it as a class.' in table(columns).notes
    assert table(columns, as_written=["y"]).target.classes == ["APAC", "EU", "NA"]


def test_a_target_that_may_be_a_count_mentions_regression(table):
    columns = {"y": [n % 6 for n in N]}
    assert "--task regression" in " ".join(table(columns).notes)
    assert table(columns, task="multiclass").notes == []


def test_typed_timestamps_are_read_whatever_the_date_format(tmp_path):
    moments = [datetime(2024, 3, 4, 5) + timedelta(n) for n in N]
    pyarrow.parquet.write_table(pa.table({"x": moments, "y": [n % 2 for n in N]}), tmp_path / "t.parquet")
    found = read_table(tmp_path / "t.parquet", FileOptions(date_format="%d/%m/%Y"), Spec(target="y"), None)
    assert format_date(found.features[0].data[0]) == "2024-03-04T05:00:00"
