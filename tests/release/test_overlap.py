"""Commands that overlap on one store, each in a process of its own."""

import json
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from support import run, spawn, write_csv, write_dense

from denserve_serving.store.layout import Store
from denserve_serving.store.writer import editing
from denserve_training.fitting.checkpoint import Checkpoint, CheckpointFile

# A command that stops when its gate has first given a verdict, until its standard input is closed.
PAUSED = """
import sys
from denserve.cli.main import main
from denserve_training.release import judging

judge = judging.judge

def judge_and_wait(*arguments):
    verdict = judge(*arguments)
    if not sys.stdin.closed:
        print("judged", flush=True)
        sys.stdin.read()
        sys.stdin.close()
    return verdict

judging.judge = judge_and_wait
sys.exit(main(sys.argv[1:]))
"""


@contextmanager
def paused_in_the_gate(*arguments):
    command = [sys.executable, "-c", PAUSED, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "judged\n"
            yield process
        finally:
            process.kill()


def finish(process):
    return json.loads(process.communicate(timeout=120)[0])


@pytest.fixture
def importing(store, tmp_path):
    """Gives the command that imports y = slope * x, and judges it on rows of y = x."""
    x = np.linspace(-1, 1, 100)
    test = write_csv(tmp_path / "test.csv", {"x1": x, "y": x})

    def importing(name, slope):
        path = tmp_path / f"{slope}.onnx"
        path.write_bytes(write_dense([([[slope]], [0], None)]))
        return ["import", path, "--name", name, "--test", test, "--target", "y", "--models", store, "--json"]

    return importing


@pytest.mark.parametrize(("rolled_back", "champion"), [("other", 2), ("m", 1)])
def test_a_rollback_does_not_wait_for_a_gate(importing, store, rolled_back, champion):
    for name in ("m", "other"):
        run(*importing(name, 0.5))
        run(*importing(name, 0.6))
    with paused_in_the_gate(*importing("m", 0.7)) as job:
        assert spawn("rollback", rolled_back, "--models", store, "--json").json["live"] == 1
        result = finish(job)
    assert result["state"] == "live"
    assert f"than the live version {champion}" in result["gate"]["reason"]


def test_a_job_that_is_overtaken_is_judged_against_the_new_live_version(importing, store):
    run(*importing("m", 0.5))
    with paused_in_the_gate(*importing("m", 0.7)) as job:
        assert run(*importing("m", 0.99)).json["version"] == 2
        result = finish(job)
    assert result["version"] == 3
    assert result["state"] == "refused"
    assert "worse than the live version 2" in result["gate"]["reason"]
    assert Store(store).deployment("m").live == 2


def test_an_overtaken_jobs_report_shows_its_last_verdict(importing, store, tmp_path):
    x = np.linspace(-1, 1, 300)
    data = write_csv(tmp_path / "data.csv", {"x1": x, "y": x})
    training = ["train", data, "--target", "y", "--name", "m", "--epochs", 1, "--models", store, "--json"]
    with paused_in_the_gate(*training) as job:
        run(*importing("m", 1))
        assert finish(job)["state"] == "refused"
    page = (store / "m/2/report.html").read_text()
    assert "m, version 2" in page
    assert "the live version was not trained here" in page


def test_a_job_killed_in_the_gate_leaves_the_store_as_it_was(importing, store):
    run(*importing("m", 0.5))
    before = sorted(store.rglob("*"))
    with paused_in_the_gate(*importing("m", 0.7)):
        pass
    assert sorted(store.rglob("*")) == before
    assert run(*importing("m", 0.7)).json["version"] == 2


def test_a_checkpoint_is_skipped_while_another_command_holds_the_lock(store):
    file = CheckpointFile(Store(store), "m")
    file.save("key", Checkpoint({"epoch": 1}, {}))
    with editing(Store(store)):
        file.save("key", Checkpoint({"epoch": 2}, {}))
    assert file.load("key").facts == {"epoch": 1}
