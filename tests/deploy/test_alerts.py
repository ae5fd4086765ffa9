"""Tests the alert rules, then runs them and the dashboard's queries in a Prometheus that scrapes a real service."""

import json
import re
import secrets
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from support import ROOT, free_port, require_program, roasts, run, serving, wait_for, write_csv

from benchmarks.harness import launch
from benchmarks.serving.stores import add_example

pytestmark = pytest.mark.deploy

PROMETHEUS = ROOT / "deploy/monitoring/prometheus"
DASHBOARD = ROOT / "deploy/monitoring/grafana/dashboards/denserve.json"
RULE_NAMES = set(re.findall(r"alert: (\w+)", (PROMETHEUS / "alerts.yml").read_text()))
KEY = secrets.token_hex()
AUTHORISED = {"X-API-Key": KEY}
REQUEST_ID = {"X-Request-ID": "roasts"}


def promtool(*arguments, text=None):
    done = subprocess.run([require_program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    def __init__(self, server):
        self.server = server

    def ask(self, path, **parameters):
        reply = self.server.get(f"/api/v1/{path}", params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def values(self, query):
        numbers = [series["value"][1] for series in self.ask("query", query=query)["result"]]
        return [float(number) for number in numbers if number != "NaN"]

    def rules(self):
        return [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]

    def raised(self):
        """Return the alerts that are pending or firing. The rules' unit tests cover the minutes in between."""
        return {rule["name"].removeprefix("Denserve") for rule in self.rules() if rule["alerts"]}

    def wait_for_alerts(self, *names):
        wait_for(lambda: self.raised() >= set(names), 30, f"the alerts {names}", poll_seconds=0.1)

    def wait_for_values(self, query, values):
        wait_for(lambda: self.values(query) == values, 15, f"{query} to be {values}", poll_seconds=0.1)

    def wait_for_next_scrape(self):
        before = self.values("timestamp(up)")
        wait_for(lambda: self.values("timestamp(up)") != before, 60, "a scrape", poll_seconds=0.1)


@contextmanager
def scraping(service, folder):
    """Run Prometheus with the shipped settings, but for the address, the key's file and the pace."""
    shutil.copytree(PROMETHEUS, folder)
    (folder / "key").write_text(KEY)
    settings = folder / "prometheus.yml"
    text = settings.read_text().replace("denserve:8000", f"127.0.0.1:{service.port}")
    settings.write_text(text.replace("/tmp/denserve-key", "key").replace("15s", "1s"))
    promtool("check", "config", settings)
    port = free_port()
    command = [
        require_program("prometheus"),
        f"--config.file={settings}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with launch(command, port, own_group=True) as server:
        wait_for(lambda: server.answers("/-/ready"), 60, "Prometheus")
        prometheus = Prometheus(server)
        wait_for(lambda: prometheus.values("up == 1"), 60, "a first scrape", poll_seconds=0.1)
        yield prometheus


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [query.replace("$__rate_interval", "1m").replace("$model", ".*") for query in queries]


def predict(service, row, times=1, model="step"):
    """Send each request on a new connection, so that both workers get some."""
    for _ in range(times):
        body = {"model": model, "instances": [row]}
        service.post("/predict", json=body, headers=AUTHORISED | {"Connection": "close"})


def check_healthy_service(service, prometheus, send_outcomes):
    assert service.get("/metrics").status_code == 401
    # Only a trained model has drift metrics, and only once it has answered enough rows.
    rows, labels = roasts(2000, seed=1)
    service.post("/predict", json={"model": "coffee", "instances": rows.tolist()}, headers=AUTHORISED | REQUEST_ID)
    wait_for(lambda: prometheus.values("denserve_drifted"), 30, "the drift metrics", poll_seconds=0.1)
    send_outcomes(labels)
    for _ in range(4):  # A rate needs counts that grow between scrapes.
        predict(service, [1], times=50)
        predict(service, [1, 2])
        prometheus.wait_for_next_scrape()
    prometheus.wait_for_values('sum(denserve_requests_total{model="step", status="200"})', [200])
    assert [query for query in dashboard_queries() if not prometheus.values(query)] == []
    assert prometheus.raised() == set()
    # The errors that rules watch start at zero, so that the first one shows.
    assert prometheus.values('denserve_errors_total{code=~"internal|overloaded"}') == [0, 0]
    promtool("check", "metrics", text=service.get("/metrics", headers=AUTHORISED).text)


def check_corrupt_model(service, prometheus, store, scratch):
    broken = shutil.copytree(store / "step/1", scratch / "broken/1").parent
    (broken / "1/manifest.json").unlink()
    (broken / "1/model.onnx").write_bytes(b"cut short")
    broken.rename(store / "broken")
    prometheus.wait_for_alerts("LoadFailure")

    def calling_it_raises_an_alert():
        predict(service, [1], model="broken")
        return "PredictionsFailing" in prometheus.raised()

    wait_for(calling_it_raises_an_alert, 30, "PredictionsFailing", poll_seconds=0.1)


def check_rules_and_metric_names(prometheus):
    rules = prometheus.rules()
    assert len(rules) == len(RULE_NAMES)
    assert [rule for rule in rules if rule["health"] != "ok"] == []
    used = set(re.findall(r"denserve_\w+", " ".join(rule["query"] for rule in rules) + DASHBOARD.read_text()))
    assert used - set(prometheus.ask("label/__name__/values")) == set()


def test_the_rules_pass_their_unit_tests():
    promtool("test", "rules", PROMETHEUS / "alerts.test.yml")


def test_every_rule_has_a_unit_test():
    assert set(re.findall(r"alertname: (\w+)", (PROMETHEUS / "alerts.test.yml").read_text())) == RULE_NAMES


def test_a_healthy_service_fills_the_dashboard_and_each_fault_raises_its_alert(two_versions, tmp_path):
    """One story, since some metrics appear only once a fault has happened."""
    store = two_versions
    add_example(store, "coffee")
    run("promote", "step", 2, "--shadow", "--models", store)
    log = tmp_path / "logs"

    def send_outcomes(labels):
        known = {"request_id": ["roasts"] * len(labels), "row": range(1, len(labels) + 1), "good": labels.astype(int)}
        run("outcomes", "coffee", write_csv(tmp_path / "labels.csv", known), "--prediction-log", log, "--models", store)

    options = ("--workers", 2, "--device", "cpu", "--prediction-log", log)
    with serving(store, *options, env={"DENSERVE_API_KEYS": KEY}) as service:
        wait_for(lambda: service.answers("/health/ready"), 60, "the service")
        with scraping(service, tmp_path / "prometheus") as prometheus:
            check_healthy_service(service, prometheus, send_outcomes)

            send_outcomes(1 - roasts(2000, seed=1)[1])
            prometheus.wait_for_alerts("Degraded")

            predict(service, [1, 2], times=300)
            prometheus.wait_for_alerts("CallersRefused")

            run("promote", "step", 2, "--force", "--models", store)
            prometheus.wait_for_values('denserve_live_version{model="step"}', [2])

            check_corrupt_model(service, prometheus, store, tmp_path)

            store.rename(tmp_path / "elsewhere")
            prometheus.wait_for_alerts("StoreFailure")

            check_rules_and_metric_names(prometheus)

            service.process.terminate()
            prometheus.wait_for_alerts("Absent", "ReplicaDown")
