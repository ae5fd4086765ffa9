"""A training job called from Python: on a table in memory, with no store, and in a process that uses TensorFlow."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest
from support import EXAMPLES, roasts, spawn

from denserve_serving.store.layout import Store
from denserve_training.job import Job, train
from denserve_training.spec import Spec

SPEC = Spec(target="good", epochs=5)


def table(count, seed):
    rows, good = roasts(count, seed)
    return pa.table({"heat": rows[:, 0], "minutes": rows[:, 1], "good": good})


def test_with_no_name_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("denserve_training.fitting.checkpoint._CHECKPOINT_SECONDS", 0)
    outcome = train(Store(tmp_path / "models"), Job(None, table(600, 0), SPEC), print)
    assert list(tmp_path.iterdir()) == []
    assert outcome.published is None
    assert outcome.model.name == "model"
    assert outcome.model.version == 0
    assert outcome.verdict.passed
    assert b"It was not published." in outcome.report


def test_with_no_name_floors_are_checked_on_the_test_table(tmp_path):
    spec = Spec(target="good", epochs=1, floors={"log_loss": 1e-6})
    verdict = train(Store(tmp_path), Job(None, table(600, 0), spec, test=table(200, 1)), print).verdict
    assert [check.name for check in verdict.checks if not check.passed] == ["floor"]
    assert verdict.checks[1].figures["rows"] == 200


def test_a_table_in_memory_is_published_and_is_not_trained_twice(store):
    job = Job("m", table(600, 0), SPEC)
    first = train(Store(store), job, print)
    assert first.model.version == 1
    assert first.model.manifest.model_dump_json() == Store(store).manifest("m", 1).model_dump_json()
    assert first.report == (store / "m/1/report.html").read_bytes()
    again = train(Store(store), job, print)
    assert again.model.version == 1
    assert again.report is None


USES_TENSORFLOW = """
import json, logging, os, random, sys
from pathlib import Path
import keras, matplotlib, numpy as np, tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(2)
tf.get_logger().setLevel("INFO")
keras.config.set_floatx(sys.argv[1])
keras.config.set_dtype_policy(sys.argv[2])
keras.utils.set_random_seed(7)
matplotlib.use("pdf")
matplotlib.rcParams["font.size"] = 31
keras.layers.Dense(2)(np.ones((1, 2)))

def settings():
    return {
        "threads": [tf.config.threading.get_intra_op_parallelism_threads(),
                    tf.config.threading.get_inter_op_parallelism_threads()],
        "devices": repr(tf.config.get_visible_devices()),
        "environment": dict(os.environ),
        "floatx": keras.config.floatx(),
        "policy": keras.config.dtype_policy().name,
        "loggers": [repr((log, log.handlers)) for log in map(logging.getLogger, ["", "tensorflow", "absl"])],
        "random": hash(random.getstate()[1]),
        "numpy": hash(repr(np.random.get_state())),
        "seed": repr(tf.compat.v1.get_seed(0)),
        "matplotlib": repr(matplotlib.rcParams),
    }

before = settings()
from denserve_serving.store.layout import Store
from denserve_training.job import Job, train
from denserve_training.spec import Spec

store, data = Store(Path(sys.argv[3])), Path(sys.argv[4])
train(store, Job("m", data, Spec(target="good", epochs=2)), print)
train(store, Job("warm", data, Spec(target="good", epochs=1, init_from="m")), print)
print(json.dumps({"before": before, "after": settings()}))
"""


@pytest.fixture(scope="module")
def graph_from_the_command_line(tmp_path_factory):
    store = tmp_path_factory.mktemp("models")
    spawn("train", EXAMPLES / "coffee.csv", "--target", "good", "--epochs", 2, "--name", "m", "--models", store)
    return (store / "m/1/model.onnx").read_bytes()


@pytest.mark.parametrize(("floatx", "policy"), [("float32", "mixed_float16"), ("float64", "float64")])
def test_a_process_that_uses_tensorflow_keeps_its_settings(store, graph_from_the_command_line, floatx, policy):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS_"))}
    environment["TF_ENABLE_ONEDNN_OPTS"] = "0"
    command = [sys.executable, "-c", USES_TENSORFLOW, floatx, policy, store, EXAMPLES / "coffee.csv"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    settings = json.loads(done.stdout.splitlines()[-1])
    assert settings["after"] == settings["before"]
    assert (store / "m/1/model.onnx").read_bytes() == graph_from_the_command_line
