"""The deployment files, with no engine. `make check-image` builds and runs the images."""

import json
import os
import subprocess
import tomllib
from functools import cache
from pathlib import Path

import pytest
from support import ROOT, require_program, serving
from support.images import succeeds


@cache
def compose():
    """Return the command that runs Compose: Docker's plug-in, or the program on its own."""
    if succeeds("docker", "compose", "version"):
        return ["docker", "compose"]
    return [require_program("docker-compose")]


def services(*options, **variables):
    """Return the services as Compose itself resolves them."""
    command = [*compose(), "--env-file", os.devnull, *options, "config", "--format", "json"]
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("DENSERVE_", "COMPOSE_"))}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=plain | variables))["services"]


def mounts(service):
    return {v["target"]: (Path(v["source"]).name, v.get("read_only", False)) for v in service["volumes"]}


def test_a_build_sees_only_what_the_package_is_made_from():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    allowed = {rule[1:] for rule in rules if rule.startswith("!")}
    examples = {
        "models/coffee/1",
        "models/digits/1",
        "examples/deployments/coffee.json",
        "examples/deployments/digits.json",
    }
    others = {"app/*.py", "README.md", "constraints.txt", "hatch_build.py", "pyproject.toml"}
    assert allowed == {*build["packages"], *examples, *others}


def test_up_serves_the_store_read_only_on_loopback_with_no_gpu():
    (service,) = services().values()
    assert service["build"]["target"] == "cpu"
    assert "deploy" not in service
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert mounts(service) == {"/models": ("models", True), "/logs": ("logs", False)}


def test_other_services_may_call_by_name_and_foreign_hosts_may_not(store):
    ((name, service),) = services().items()
    allowed = {"DENSERVE_ALLOWED_HOSTS": service["environment"]["DENSERVE_ALLOWED_HOSTS"]}
    assert allowed["DENSERVE_ALLOWED_HOSTS"], "without it, a service on 0.0.0.0 checks no Host"
    with serving(store, env=allowed) as server:
        assert server.get("/models", headers={"Host": f"{name}:8000"}).status_code == 200
        assert server.get("/models", headers={"Host": "elsewhere.example:8000"}).status_code == 403


def test_the_gpu_variation_demands_cuda_and_keeps_the_rest():
    cpu = services()["denserve"]
    gpu = services("-f", "docker-compose.yml", "-f", "docker-compose.gpu.yml")["denserve"]
    assert gpu["build"]["target"] == "gpu"
    assert gpu["image"] != cpu["image"]
    assert gpu["environment"] == {**cpu["environment"], "DENSERVE_DEVICE": "cuda"}
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert gpu["ports"] == cpu["ports"]
    assert gpu["volumes"] == cpu["volumes"]


def test_training_writes_the_store_and_only_reads_the_data():
    train = services("--profile", "train")["train"]
    assert train["build"]["target"] == "train"
    assert mounts(train) == {"/data": ("data", True), "/models": ("models", False), "/logs": ("logs", False)}


EVERYTHING = ("--profile", "train", "--profile", "monitoring")


def having(name, **variables):
    """The services whose containers get that variable, with its value."""
    values = {key: service["environment"].get(name) for key, service in services(*EVERYTHING, **variables).items()}
    return {key: value for key, value in values.items() if value is not None}


def test_keys_and_workers_are_passed_on_only_when_set():
    assert having("DENSERVE_API_KEYS") == {}
    assert having("DENSERVE_WORKERS") == {}
    assert having("DENSERVE_WORKERS", DENSERVE_WORKERS="3") == {"denserve": "3"}
    keyed = having("DENSERVE_API_KEYS", DENSERVE_API_KEYS="new,old")
    assert keyed == dict.fromkeys(["denserve", "train", "prometheus"], "new,old")


def test_one_setting_turns_the_log_on():
    assert having("DENSERVE_PREDICTION_LOG") == having("DENSERVE_ACCEPT_OUTCOMES") == {}
    assert having("DENSERVE_PREDICTION_LOG", DENSERVE_PREDICTION_LOG="/logs") == {"denserve": "/logs"}


@pytest.mark.parametrize(("variables", "key"), [({}, ""), ({"DENSERVE_API_KEYS": "new,old,older"}, "new")])
def test_prometheus_is_given_the_first_key(tmp_path, variables, key):
    path = "/tmp/denserve-key"
    assert f"credentials_file: {path}\n" in (ROOT / "deploy/monitoring/prometheus/prometheus.yml").read_text()
    entrypoint = services(*EVERYTHING)["prometheus"]["entrypoint"]
    command = [word.replace("$$", "$").replace(path, "key") for word in entrypoint]
    assert subprocess.check_output([*command, "/bin/cat", "key"], cwd=tmp_path, env=variables, text=True) == key


def test_monitoring_stays_on_this_machine():
    found = services("--profile", "monitoring")
    assert set(found) == {"denserve", "prometheus", "grafana"}
    for service in found.values():
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        binds = [volume for volume in service["volumes"] if volume["type"] == "bind"]
        assert all(volume["read_only"] for volume in binds)
        assert all(Path(volume["source"]).is_dir() for volume in binds)
    for setting in ("REPORTING_ENABLED", "CHECK_FOR_UPDATES", "CHECK_FOR_PLUGIN_UPDATES"):
        assert found["grafana"]["environment"][f"GF_ANALYTICS_{setting}"] == "false"
