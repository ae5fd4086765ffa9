"""A month in which the reasons for churn change. Only the commands of the documented cron line are run."""

import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import ROOT, spawn, wait_for
from support.churn import chance, customers, rows_of

pytestmark = pytest.mark.simulation

DAYS = 30
CHANGE_DAY = 12
DELAY_DAYS = 3
ROWS_A_DAY = 400
MADE_UP = {"X-Made-Up": "1"}


def nightly_commands(port):
    [cron] = re.findall(
        r"^0 3 \* \* \* cd \S+ && (denserve .*)$", (ROOT / "docs/outcomes.md").read_text(), re.MULTILINE
    )
    return [shlex.split(command)[1:] for command in cron.replace(":8000", f":{port}").split(" && ")]


def keep_calling(port, stop):
    """Return the count of requests, none of which failed."""
    body = {"model": "churn", "instances": rows_of(customers(1, 1))}
    count = 0
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=MADE_UP, trust_env=False) as client:
        while not stop.wait(0.02):
            client.post("/predict", json=body).raise_for_status()
            count += 1
    return count


def test_a_change_is_flagged_and_mended_with_nobody_watching(site, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/churn.csv").write_bytes(site.data.read_bytes())
    asked = []
    flagged = {}
    shortfalls = {}
    stop = threading.Event()
    with site.serving("--workers", 2) as server, ThreadPoolExecutor(1) as pool:
        wait_for(lambda: server.answers("/health/ready"))
        caller = pool.submit(keep_calling, server.port, stop)
        try:
            for day in range(1, DAYS + 1):
                changed = day >= CHANGE_DAY
                asked.append(customers(ROWS_A_DAY, 100_000 * day, changed))
                for start in range(0, ROWS_A_DAY, 20):
                    site.ask(server, asked[-1][start : start + 20])
                if day <= DELAY_DAYS:
                    continue
                pd.concat(asked[:-DELAY_DAYS])[["customer", "churn"]].to_csv(tmp_path / "data/labels.csv", index=False)
                for command in nightly_commands(server.port):
                    done = spawn(*command, status=None, cwd=tmp_path)
                    assert done.status in (0, 3), done.err

                flagged[day] = server.get("/models/churn/accuracy").json()["degraded"]
                fresh = customers(5000, 9_000_000, changed)
                reply = server.post("/predict", json={"instances": rows_of(fresh)}, headers=MADE_UP).json()
                best, auc = (
                    roc_auc_score(fresh.churn, each) for each in (chance(fresh, changed), reply["probabilities"])
                )
                shortfalls[day] = best - auc
                state = f"flagged {flagged[day]}, exit {done.status}, version {reply['version']}"
                print(f"Day {day}: {state}, AUC {auc:.3f} of {best:.3f}")
        finally:
            stop.set()
        print(f"{caller.result():,} other requests")
    first_outcomes = CHANGE_DAY + DELAY_DAYS
    assert first_outcomes <= min(day for day in flagged if flagged[day]) <= first_outcomes + 2
    assert not flagged[DAYS]
    assert max(shortfalls[day] for day in shortfalls if not CHANGE_DAY <= day < first_outcomes + 7) < 0.03
