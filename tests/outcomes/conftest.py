import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import run, serving, wait_for
from support.churn import DAY, START, append_log, customers, lines_for, rows_of

import denserve


@dataclass
class Site:
    """A store with the model churn, and a folder for its prediction log."""

    store: Path
    log: Path
    data: Path  # The table that it was trained on.

    def run(self, *arguments, status=0):
        return run(*arguments, "--models", self.store, "--prediction-log", self.log, status=status)

    def outcomes(self, frame=None, **options):
        return denserve.outcomes("churn", frame, models=self.store, prediction_log=self.log, **options)

    def serving(self, *options, **settings):
        return serving(self.store, "--prediction-log", self.log, *options, **settings)

    def logged_rows(self):
        return sum(path.read_bytes().count(b"\n") for path in self.log.glob("*.jsonl"))

    def ask(self, server, frame):
        """Ask about customers, and wait until the log has them."""
        wanted = self.logged_rows() + len(frame)
        reply = server.post("/predict", json={"model": "churn", "instances": rows_of(frame)})
        assert reply.status_code == 200
        wait_for(lambda: self.logged_rows() >= wanted)
        return reply

    def log_day(self, day, frame):
        """Write the log of a day on which the live version was asked about these customers."""
        append_log(self.log, lines_for(frame, denserve.load("churn", models=self.store), START + day * DAY))
        return frame


@pytest.fixture(scope="session")
def trained_churn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    customers(2000, 1).to_csv(folder / "churn.csv", index=False)
    run(
        "train",
        folder / "churn.csv",
        "--target",
        "churn",
        "--id",
        "customer",
        "--name",
        "churn",
        "--models",
        folder / "models",
    )
    return folder


@pytest.fixture
def site(trained_churn, tmp_path):
    (tmp_path / "logs").mkdir()
    return Site(
        shutil.copytree(trained_churn / "models", tmp_path / "models"), tmp_path / "logs", trained_churn / "churn.csv"
    )
