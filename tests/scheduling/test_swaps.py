"""A running service follows its store, and a store survives what happens to its writers."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DENSERVE, EXAMPLES, ROOT, in_folder_and_bucket, put, run, serving, wait_for, write_bare, write_dense

from denserve_serving.inference.loading import load_live
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import Store


def add(store, *versions, name="m"):
    """Version n answers x + n."""
    for version in versions:
        write_bare(store, name, write_dense([([[1]], [version], None)]), version)


def answering(server, name="m"):
    reply = server.predict([[0.5]], model=name)
    assert reply["predictions"] == [reply["version"] + 0.5]
    return reply["version"]


def failures(server, name="m"):
    return str(server.get(f"/models/{name}").json()["failures"])


@pytest.fixture
def do(store):
    return lambda *arguments, status=0: run(*arguments, "--models", store, "--json", status=status).json


@in_folder_and_bucket
def test_swaps_under_load_lose_no_request_and_name_the_right_version(store, do):
    add(store, 9)
    stop = threading.Event()

    def call():
        seen = set()
        while not stop.is_set():
            seen.add(answering(server))
        return seen

    with serving(store) as server, ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            add(store, 10)
            wait_for(lambda: answering(server) == 10)
            add(store, 1, name="late")
            for command, version in ((("rollback", "m"), 9), (("promote", "m", 10), 10)):
                do(*command)
                wait_for(lambda version=version: answering(server) == version)
        finally:
            stop.set()
        assert set().union(*(caller.result() for caller in callers)) == {9, 10}
        assert answering(server, "late") == 1


def test_damage_leaves_the_working_version_serving_and_heals(store, do):
    for version in (1, 2):
        shutil.copytree(ROOT / "models/coffee/1", store / f"m/{version}")
    do("promote", "m", 1)
    record, graph, manifest = store / "m/deployment.json", store / "m/2/model.onnx", store / "m/2/manifest.json"
    whole, fields = graph.read_bytes(), json.loads(manifest.read_text())

    def version():
        return server.predict([[200, 13]])["version"]

    with serving(store) as server:
        graph.write_bytes(whole[:100])
        record.write_text('{"live": 2, "previous": [1]}')
        wait_for(lambda: "checksum" in failures(server))
        graph.write_bytes(whole)
        wrong = fields["samples"] | {"values": [[0.5]] * len(fields["samples"]["rows"])}
        for change, cause in (({"format": 99}, "format 99"), ({"samples": wrong}, "recorded at export")):
            manifest.write_text(json.dumps(fields | change))
            wait_for(lambda cause=cause: cause in failures(server))
            assert version() == 1
            assert cause in server.log
        with serving(store) as restarted:
            assert restarted.get("/health/ready").status_code == 200
            assert "the last good one" in restarted.log
            assert restarted.predict([[200, 13]])["version"] == 1
        manifest.write_text(json.dumps(fields))
        wait_for(lambda: version() == 2 and failures(server) == "[]")

        record.write_text('{"live": ')
        wait_for(lambda: "deployment.json is damaged" in failures(server))
        away = store.rename(store.with_name("away"))
        wait_for(lambda: "cannot be read" in str(server.get("/models").json()["error"]))
        store.mkdir()
        wait_for(lambda: "is empty" in str(server.get("/models").json()["error"]))
        assert version() == 2
        assert server.get("/health/ready").status_code == 200
        (away / "m/deployment.json").write_text('{"live": 1}')
        away.rename(store)
        wait_for(lambda: version() == 1 and server.get("/models").json()["error"] is None)


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "bare"])
def test_a_loaded_version_carries_on_while_its_only_folder_is_renamed(store, do, recorded):
    add(store, 1)
    add(store, 1, name="other")
    if recorded:
        do("promote", "m", 1)
    with serving(store) as server:
        renamed = (store / "m/1").rename(store / "m/1.bak")
        wait_for(lambda: server.get("/models/m").status_code != 200 or failures(server) != "[]")
        assert answering(server) == 1
        assert "m/1, is missing" in failures(server)
        assert server.get("/v2/models/m/ready").status_code == 200
        if recorded:
            assert "m/1, is missing" in run("models", "--models", store).out
        renamed.rename(store / "m/1")
        wait_for(lambda: failures(server) == "[]")
        (store / "m/1").rename(renamed)
        wait_for(lambda: failures(server) != "[]")
        shutil.rmtree(store / "m")
        wait_for(lambda: server.get("/models/m").status_code == 404)


def test_a_model_whose_folder_is_emptied_goes(store):
    add(store, 1)
    add(store, 1, name="other")
    with serving(store) as server:
        shutil.rmtree(store / "m/1")
        wait_for(lambda: server.get("/models/m").status_code == 404)


@in_folder_and_bucket
def test_a_canary_takes_its_share_and_a_shadow_takes_none(store, do):
    write_bare(store, "m", write_dense([([[1]], [0], "Sigmoid")]), 1)
    do("promote", "m", 1)
    write_bare(store, "m", write_dense([([[1]], [1], "Sigmoid")]), 2)
    write_bare(store, "m", write_dense([([[1], [1]], [1], "Sigmoid")]), 3)
    assert "beside the live one" in do("promote", "m", 3, "--shadow", status=2)["error"]
    assert "features" in do("promote", "m", 3, status=3)["error"]
    do("promote", "m", 2, "--shadow")
    with serving(store) as server:
        assert server.predict([[-2], [-0.5], [1], [3]])["version"] == 1
        shadow = wait_for(lambda: (found := server.get("/models/m").json()["shadow"])["rows"] and found)
        assert shadow["version"] == 2
        assert shadow["rows"] == 4
        assert shadow["agreement"] == 0.75
        assert shadow["max_difference"] == pytest.approx(0.244919, abs=1e-5)
        do("promote", "m", 2, "--canary", 25)
        wait_for(lambda: server.get("/models/m").json()["canary"])
        assert 50 < [server.predict([[0]])["version"] for _ in range(400)].count(2) < 150
        assert {server.predict([[0]], version=1)["version"] for _ in range(40)} == {1}
        assert do("rollback", "m") == {"model": "m", "live": 1, "canary": None, "shadow": None}
        wait_for(lambda: not server.get("/models/m").json()["canary"])


@in_folder_and_bucket
def test_rollback_never_returns_to_a_version_that_was_rolled_back(store, do):
    add(store, 1)
    do("promote", "m", 1)
    add(store, 2, 3)
    do("promote", "m", 2)
    assert do("rollback", "m")["live"] == 1
    do("promote", "m", 3)
    assert do("rollback", "m")["live"] == 1
    assert "nothing was rolled back" in do("rollback", "m", status=2)["error"]


@in_folder_and_bucket
def test_prune_keeps_what_is_needed(store, do):
    add(store, *range(1, 9))
    put(store, "m/deployment.json", b'{"live": 4, "previous": [1, 2, 3], "best": 1, "shadow": 6}')
    assert do("prune", "m", "--keep", 1, "--dry-run")["removed"] == [2, 5, 7]
    assert len(Store(store).versions("m")) == 8
    assert do("prune", "m", "--keep", 1)["kept"] == Store(store).versions("m") == [1, 3, 4, 6, 8]
    assert [do("rollback", "m")["live"] for _ in range(3)] == [4, 3, 1]


@in_folder_and_bucket
def test_two_jobs_at_once_get_two_versions_and_both_are_recorded(store):
    command = [DENSERVE, "train", EXAMPLES / "coffee.csv", "--target", "good", "--name", "m", "--json"]
    jobs = [
        subprocess.Popen(
            [*command, "--models", store, "--seed", seed], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        for seed in "12"
    ]
    results = sorted((json.loads(job.communicate()[0]) for job in jobs), key=lambda result: result["version"])
    assert [result["gate"]["checks"][0]["name"] for result in results] == ["first", "live"]
    assert [event.version for event in Store(store).deployment("m").history] == [1, 2]


# For each file-system change that an action makes, runs it on a fresh copy of the store and stops it there.
CRASHES = """
import errno, os, shutil, signal, sys
from pathlib import Path
from denserve_serving.store.layout import Store
from denserve_training.release import rollouts
from denserve_training.release.publishing import Rollout, publish

source, action, fate = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
def act(store):
    if action == "publish":
        model = rollouts.first_loadable(Store(source), "coffee", [1])
        model.name = "new"
        publish(store, model, {"model.onnx": (source / "coffee/1/model.onnx").read_bytes()}, None, Rollout())
    else:
        more = {"promote": (1, None, False, False), "prune": (0, False), "rollback": ()}
        getattr(rollouts, action)(store, "m", *more[action])
for step in range(100):
    copy = shutil.copytree(source, source.with_name(f"copy-{step}"))
    if not (child := os.fork()):
        left = [step]
        def hook(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"):
                left[0] -= 1
                if left[0] == -1:
                    os.kill(os.getpid(), signal.SIGKILL) if fate == "kill" else None
                    raise OSError(errno.ENOSPC, "No space left on device")
        sys.addaudithook(hook)
        try:
            act(Store(copy))
        finally:
            os._exit(left[0] < 0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""


@pytest.mark.parametrize("fate", ["kill", "full disk"])
@pytest.mark.parametrize("action", ["publish", "promote", "rollback", "prune"])
def test_a_writer_stopped_at_any_step_leaves_a_store_that_serves(store, action, fate):
    add(store, 1, 2, 3, 4)
    (store / "m/deployment.json").write_text('{"live": 4, "previous": [1, 2, 3]}')
    shutil.copytree(ROOT / "models/coffee/1", store / "coffee/1")
    subprocess.run([sys.executable, "-c", CRASHES, store, action, fate], check=True)
    outcomes = set()
    for copy in map(Store, store.parent.glob("copy-*")):
        new = copy.deployment("new")
        assert new is not None or not copy.versions("new")
        live = load_live(copy, "m", Device()).version
        outcomes.add((live, len(copy.versions("m")), new and new.live and load_live(copy, "new", Device()).version))
        run("promote", "m", 3, "--models", copy.root)
        assert not list(copy.root.glob(".staging*"))
    done = {"publish": (4, 4, 1), "promote": (1, 4, None), "rollback": (3, 4, None), "prune": (4, 2, None)}[action]
    assert outcomes - {(4, 3, None)} == {(4, 4, None), done}
