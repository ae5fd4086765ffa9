"""`denserve predict`."""

import csv
import io

import pyarrow.parquet
import pytest
from support import EXAMPLES, roasts, run, spawn, without_tensorflow, write_csv


@pytest.fixture
def score(shared_store, tmp_path):
    def score(content, *options, model="coffee", status=0):
        (tmp_path / "rows.csv").write_text(content)
        ran = run("predict", tmp_path / "rows.csv", "--model", model, "--models", shared_store, *options, status=status)
        return list(csv.reader(io.StringIO(ran.out, newline=""))) if status == 0 else ran.err

    return score


def test_a_long_file_gets_the_answers_of_http_in_order_with_no_tensorflow(shared_store, server, tmp_path):
    rows, good = roasts(250_000, seed=3)
    data = write_csv(
        tmp_path / "in.csv", {"Duration": rows[:, 1], "n": range(len(rows)), "temperature": rows[:, 0], "good": good}
    )
    arguments = ("predict", data, "--model", "coffee", "--models", shared_store, "--output", tmp_path / "out.csv")
    ran = spawn(*arguments, "--json", env=without_tensorflow(tmp_path))
    assert ran.json["rows"] == len(rows) and ran.json["scores"]["accuracy"] >= 0.98 and "Scoring" in ran.err
    with (tmp_path / "out.csv").open() as file:
        scored = list(csv.DictReader(file))
    assert list(scored[0]) == ["Duration", "n", "temperature", "good", "prediction", "probability"]
    assert [int(row["n"]) for row in scored] == list(range(len(rows)))
    reply = server.predict(rows[-5000:].tolist())
    assert [float(row["probability"]) for row in scored[-5000:]] == pytest.approx(reply["probabilities"], abs=1e-6)
    assert [int(row["prediction"]) for row in scored[-5000:]] == reply["predictions"]


@pytest.mark.parametrize(
    "content", ["200,17\n200,13\n", "200,17,0\n\n200,13,1", "Roasts\nDURATION;Temperature\n17,0;200\n;\n13,0;200\n"]
)
def test_headerless_and_untidy_files_get_a_header_and_the_same_answers(score, content):
    header, *rows = score(content)
    assert header[0].lower() in ("temperature", "duration") and header[-2:] == ["prediction", "probability"]
    assert [row[-2] for row in rows] == ["0", "1"]


def test_other_tasks_and_bare_files(score):
    assert score("a,b\n1,2\n", model="sum") == [["a", "b", "prediction"], ["1", "2", "103"]]
    assert score("0,9\n", model="three")[0][2:] == ["prediction", "probability_0", "probability_1", "probability_2"]
    assert score("temperature,duration\n") == [["temperature", "duration", "prediction", "probability"]]


def test_cells_stay_text_and_whole(score):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "-4.5", 'say "hi",\nthen go', "007"]
    out = io.StringIO()
    csv.writer(out).writerows(
        [["=note", "temperature", "duration", "prediction"], *([note, -200, 13, 0] for note in notes)]
    )
    header, *rows = score(out.getvalue())
    assert header == ["'=note", "temperature", "duration", "input_prediction", "prediction", "probability"]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-2+3", *notes[3:]] and rows[0][1] == "-200"


def test_a_failure_names_its_cause_and_leaves_the_old_output(score, tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("old")
    late = "temperature,duration\n" + "200.123456789,13.123456789\n" * 300_000 + "200,long\n"
    assert 'row 300001: column "duration"' in score(late, "--output", output, status=2)
    assert 'lacks "duration"' in score("temperature,minutes\n1,2\n", "--output", output, status=2)
    assert output.read_text() == "old" and not list(tmp_path.glob(".*partial"))


def test_parquet_goes_out_and_comes_in(shared_store, tmp_path):
    arguments = ("--model", "digits", "--models", shared_store, "--json", "--output")
    first = run("predict", EXAMPLES / "digits.csv", *arguments, tmp_path / "a.parquet").json
    assert run("predict", tmp_path / "a.parquet", *arguments, tmp_path / "b.csv.gz").json == first
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet")["prediction"][:2].to_pylist() == [0, 1]
