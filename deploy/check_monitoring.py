"""Tests the alert rules, then runs them and the dashboard's queries in a Prometheus that scrapes a real service."""

import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from deploy.harness import ROOT, Bench, bench, call, expect, free_ports, ready, wait_for

PROMETHEUS = ROOT / "deploy/monitoring/prometheus"
DASHBOARD = ROOT / "deploy/monitoring/grafana/dashboards/denserve.json"


def promtool(*arguments: str | Path) -> None:
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    expect(done.returncode == 0, f"promtool {arguments[0]} {arguments[1]}", done.stdout + done.stderr)


class Prometheus:
    def __init__(self, here: Bench, service: int, key: str) -> None:
        """The shipped settings, but for the address, the key's file and the pace."""
        (self.port,) = free_ports(1)
        folder = shutil.copytree(PROMETHEUS, here.folder / "prometheus")
        (folder / "key").write_text(key)
        settings = folder / "prometheus.yml"
        text = settings.read_text().replace("denserve:8000", f"127.0.0.1:{service}")
        settings.write_text(text.replace("/tmp/denserve-key", "key").replace("15s", "1s"))
        promtool("check", "config", settings)
        listen = f"--web.listen-address=127.0.0.1:{self.port}"
        here.start("prometheus", f"--config.file={settings}", f"--storage.tsdb.path={folder / 'data'}", listen)
        wait_for("Prometheus", lambda: call(self.port, "/-/ready")[0] == 200)
        wait_for("a scrape", lambda: self.values("up == 1"))

    def ask(self, path: str, **parameters: str) -> Any:
        status, data = call(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        if status != 200:
            raise SystemExit(f"FAILED  {parameters}: {data.decode()}")
        return json.loads(data)["data"]

    def values(self, query: str) -> list[float]:
        numbers = [series["value"][1] for series in self.ask("query", query=query)["result"]]
        return [float(number) for number in numbers if number != "NaN"]

    def rules(self) -> list[dict[str, Any]]:
        return [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]

    def raised(self) -> set[str]:
        """Pending or firing: the unit tests cover the minutes in between."""
        return {rule["name"].removeprefix("Denserve") for rule in self.rules() if rule["alerts"]}

    def raises(self, cause: str, *names: str) -> None:
        wait_for(f"{cause} to raise {names}", lambda: self.raised() >= set(names), 30)
        print(f"ok      {cause} raises {' and '.join(names)}", flush=True)


def dashboard_queries() -> list[str]:
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [query.replace("$__rate_interval", "1m").replace("$model", ".*") for query in queries]


def main() -> None:
    with bench("prometheus", "promtool") as here:
        promtool("test", "rules", PROMETHEUS / "alerts.test.yml")
        names = set(re.findall(r"alert: (\w+)", (PROMETHEUS / "alerts.yml").read_text()))
        tested = set(re.findall(r"alertname: (\w+)", (PROMETHEUS / "alerts.test.yml").read_text()))
        expect(names == tested, f"each of {len(names)} rules has a test", names ^ tested)

        here.publish_two_versions("step")
        (port,), key = free_ports(1), secrets.token_hex()
        service = here.serve(port, workers=2, api_keys=key)
        wait_for("the service", lambda: ready(port))
        status = call(port, "/metrics")[0]
        expect(status == 401, "/metrics needs the key", status)
        prometheus = Prometheus(here, port, key)

        def predict(row: list[object], times: int = 1) -> set[int]:
            return {call(port, "/predict", {"model": "step", "instances": [row]}, key)[0] for _ in range(times)}

        def blank() -> list[str]:
            return [query for query in dashboard_queries() if not prometheus.values(query)]

        for _ in range(4):  # A rate needs counts that grow between scrapes.
            predict([1], 50)
            predict([1, 2])
            before = prometheus.values("timestamp(up)")
            wait_for("a scrape", lambda before=before: prometheus.values("timestamp(up)") != before)
        counted = 'sum(denserve_requests_total{model="step", status="200"})'
        wait_for("200 predictions to be counted", lambda: prometheus.values(counted) == [200], 15)
        print("ok      Prometheus counts the 200 predictions that two workers answered")
        expect(not blank(), f"each of the dashboard's {len(dashboard_queries())} queries has data", blank())
        expect(not prometheus.raised(), "a healthy service raises no alert", prometheus.raised())
        zeros = prometheus.values('denserve_errors_total{code=~"internal|overloaded"}')
        expect(zeros == [0, 0], "the errors that rules watch start at zero, so that the first one shows", zeros)
        lint = subprocess.run(["promtool", "check", "metrics"], input=call(port, "/metrics", key=key)[1])
        expect(lint.returncode == 0, "promtool check metrics", lint.returncode)

        predict([1, 2], 300)
        prometheus.raises("a caller with rows of the wrong width", "CallersRefused")
        here.denserve("promote", "step", "2", "--force")
        wait_for("the promotion", lambda: prometheus.values("denserve_live_version") == [2], 15)
        broken = shutil.copytree(here.store / "step/1", here.folder / "broken/1").parent
        (broken / "1/manifest.json").unlink()
        (broken / "1/model.onnx").write_bytes(b"cut short")
        broken.rename(here.store / "broken")
        prometheus.raises("a corrupt model", "LoadFailure")

        def unanswered() -> bool:
            call(port, "/predict", {"model": "broken", "instances": [[1]]}, key)
            return "PredictionsFailing" in prometheus.raised()

        wait_for("calls to it to raise PredictionsFailing", unanswered, 30)
        print("ok      calling it raises PredictionsFailing")
        here.store.rename(here.folder / "elsewhere")
        prometheus.raises("a store that vanishes", "StoreFailure")

        rules = prometheus.rules()
        sick = [rule for rule in rules if rule["health"] != "ok"]
        expect(len(rules) == len(names) and not sick, "every rule is evaluated with no error", sick)
        used = set(re.findall(r"denserve_\w+", " ".join(rule["query"] for rule in rules) + DASHBOARD.read_text()))
        unknown = used - set(prometheus.ask("label/__name__/values"))
        expect(not unknown, f"the service has all {len(used)} metrics that the rules and the dashboard name", unknown)
        service.terminate()
        prometheus.raises("a stopped service", "Absent", "ReplicaDown")


if __name__ == "__main__":
    main()
