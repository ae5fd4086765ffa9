"""Installs denserve as a user would, on a Python from conda-forge, and uses it."""

import json
import os
import subprocess

import pytest
from support import EXAMPLES, PYTHON_VERSION, ROOT, require_program, serving

pytestmark = pytest.mark.deploy


def pytest_generate_tests(metafunc):
    metafunc.parametrize("version", metafunc.config.getoption("--python") or [PYTHON_VERSION])


def output(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_installs_from_wheels_trains_and_serves(version, bucket, tmp_path):
    prefix = tmp_path / "python"
    conda = [require_program("micromamba"), "create", "--quiet", "--yes", "--channel", "conda-forge"]
    output(*conda, "--prefix", prefix, f"python={version}", "pip")
    pip = [prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    output(*pip, "--constraint", ROOT / "constraints.txt", f"{ROOT}[train,s3,tracing]")
    denserve = str(prefix / "bin/denserve")
    strict = {"PYTHONPATH": "", "PYTHONWARNINGS": "error:::denserve"}

    options = ["--target", "good", "--name", "roast", "--models", bucket, "--json"]
    trained = output(denserve, "train", EXAMPLES / "coffee.csv", *options, cwd=tmp_path, env=os.environ | strict)
    assert json.loads(trained)["state"] == "live"

    with serving(bucket, "--workers", 2, command=(denserve, "serve"), env=strict, cwd=tmp_path) as server:
        assert server.predict([[200, 17], {"temperature": 200, "duration": 13}])["predictions"] == [0, 1]
        assert server.predict([[200, 13]] * 5000)["predictions"] == [1] * 5000
        assert "denserve_requests_total" in server.get("/metrics").text
        assert server.get("/").status_code == 200
