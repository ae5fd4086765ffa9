"""What a store in a bucket must survive. The tests marked `in_folder_and_bucket` hold it to the folder's promises."""

import itertools
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from support import DENSERVE, EXAMPLES, put, run, serving, spawn, wait_for, write_bare, write_dense
from support.buckets import ACCESS_KEY, SECRET_KEY, Answer, client_of, proxied, refusal

import denserve
from denserve_serving.inference.loading import load_live
from denserve_serving.runtime.device import Device
from denserve_serving.store.bucket import lease
from denserve_serving.store.layout import Store

FOLLOW_SECONDS = 5


def graph(version):
    return write_dense([([[1]], [version], None)])


def add(store, *versions):
    for version in versions:
        write_bare(store, "m", graph(version), version)


def answering(server):
    reply = server.predict([[0.5]], model="m")
    assert reply["predictions"] == [reply["version"] + 0.5]
    return reply["version"]


def keys(url):
    return sorted(meta["path"] for meta in client_of(url).list().collect())


@pytest.fixture
def proxy(bucket):
    with proxied() as running:
        yield running


@pytest.fixture
def onnx_file(tmp_path):
    (tmp_path / "new.onnx").write_bytes(graph(7))
    return tmp_path / "new.onnx"


def test_every_command_and_python_work_on_a_bucket_and_on_data_in_one(bucket, tmp_path):
    data = bucket.replace("/store", "/data")
    rows = pd.read_csv(EXAMPLES / "coffee.csv")
    put(data, "all rows.csv", (EXAMPLES / "coffee.csv").read_bytes())
    for part, half in enumerate((rows[::2], rows[1::2])):
        put(data, f"parts/{part}.parquet", half.to_parquet(index=False))
    table = f"{data}/all rows.csv"

    def do(*arguments):
        return run(*arguments, "--models", bucket, "--json").json

    trained = do("train", table, "--target", "good", "--name", "m")
    assert trained["report"] == f"{bucket}/m/1/report.html"
    assert do("retrain", "m", f"{data}/parts", "--seed", 2, "--no-promote")["version"] == 2
    assert do("promote", "m", 2)["live"] == 2
    assert do("rollback", "m")["live"] == 1
    assert denserve.load("m", models=bucket).evaluate(table)["accuracy"] > 0.9
    assert do("default", "m")["default"] == "m"
    assert do("models")["models"][0]["live"] == 1
    assert len(run("predict", table, "--model", "m", "--models", bucket).out.splitlines()) == len(rows) + 1
    assert "m" in run("doctor", "--models", bucket).out
    lowered = denserve.threshold("m", 0.3, models=bucket)
    assert lowered.version == 3
    local = denserve.load("m", models=bucket).predict(rows)
    with serving(bucket) as server, denserve.Client(str(server.base_url)) as client:
        assert client.predict(table)["prediction"].to_pylist() == local["prediction"].tolist()
        assert server.get("/models/m/versions/1/report").status_code == 200
    assert do("prune", "m", "--keep", 0)["removed"] == [2]
    assert not [key for key in keys(bucket) if key.startswith("m/2")]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["models", "--models", "s3://no-such-bucket/x"], 1, "NoSuchBucket"),
        (["models", "--models", "s3://key:hunter2@models/x"], 2, "with no credentials in it"),
        (["models", "--models", "https://models/x"], 2, "s3://, gs:// or az://"),
        (["train", "s3://models/none.csv", "--target", "y", "--name", "m"], 2, "s3://models/none.csv: there is no"),
        (["import", "s3://models/m.onnx", "--name", "m"], 2, "cannot be in a bucket"),
        (["outcomes", "m", "--prediction-log", "s3://models/log"], 2, "cannot be in a bucket"),
        (["serve", "--prediction-log", "s3://models/log"], 2, "cannot be in a bucket"),
    ],
)
def test_a_wrong_url_is_explained(bucket, monkeypatch, tmp_path, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DENSERVE_MODELS", bucket)
    message = run(*arguments, status=status).err
    assert cause in message
    assert "hunter2" not in message
    assert not list(tmp_path.iterdir())


def test_a_wrong_password_is_named_before_any_training(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    ran = run("train", EXAMPLES / "coffee.csv", "--target", "good", "--name", "m", "--models", bucket, status=1)
    assert ran.err == "error: the bucket answers SignatureDoesNotMatch\n"


def test_a_server_that_ignores_conditional_writes_is_not_written_to(bucket, proxy, onnx_file):
    def ignore_conditions(request, forward):
        answer = forward()
        return Answer(200, {"ETag": '"any"'}, b"") if answer.status == 412 else answer

    proxy.rule = ignore_conditions
    ran = spawn("import", onnx_file, "--name", "m", "--models", bucket, status=1, env=os.environ | proxy.environment)
    assert "ignores conditional writes" in ran.err
    assert keys(bucket) == [".lock"]


def test_many_writers_at_once_lose_no_update(bucket, onnx_file):
    command = ["import", onnx_file, "--name", "m", "--json", "--models", bucket]
    with ThreadPoolExecutor(5) as pool:
        versions = list(pool.map(lambda _: spawn(*command).json["version"], range(5)))
    assert sorted(versions) == Store(bucket).versions("m") == [1, 2, 3, 4, 5]
    assert [event.version for event in Store(bucket).deployment("m").history] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("command", ["import", "promote", "rollback", "prune"])
def test_a_writer_cut_off_at_any_step_leaves_a_store_that_serves(bucket, proxy, onnx_file, monkeypatch, command):
    arguments, done = {
        "import": (["import", onnx_file, "--name", "m"], (4, [1, 2, 3, 4, 5])),
        "promote": (["promote", "m", 1], (1, [1, 2, 3, 4])),
        "rollback": (["rollback", "m"], (3, [1, 2, 3, 4])),
        "prune": (["prune", "m", "--keep", 0], (4, [3, 4])),
    }[command]
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1)
    outcomes = []
    for step in range(30):
        url = f"{bucket}-{step}"
        add(url, 1, 2, 3, 4)
        put(url, "m/deployment.json", b'{"live": 4, "previous": [1, 2, 3]}')
        proxy.rule = cut_off_after(step)
        with monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", proxy.environment["AWS_ENDPOINT_URL"])
            status = run(*arguments, "--models", url, status=None).status
        store = Store(url)
        outcomes.append((load_live(store, "m", Device()).version, store.versions("m")))
        for version in store.versions("m"):
            assert denserve.load("m", version, models=url).version == version
        run("import", onnx_file, "--name", "m", "--models", url)
        assert {key.split("/")[1] for key in keys(url) if key.startswith("m/")} == {
            "deployment.json",
            *map(str, store.versions("m")),
        }
        if status == 0:
            break
    assert outcomes[0] == (4, [1, 2, 3, 4])
    assert outcomes[-1] == done
    assert {live for live, _ in outcomes} == {4, done[0]}


def test_a_write_whose_reply_is_lost_counts_once(bucket, proxy, onnx_file):
    writes = itertools.count()

    def lose_replies(request, forward):
        answer = forward()
        return None if request.method == "PUT" and next(writes) % 2 == 0 else answer

    proxy.rule = lose_replies
    spawn("import", onnx_file, "--name", "m", "--models", bucket, env=os.environ | proxy.environment)
    assert [event.version for event in Store(bucket).deployment("m").history] == [1]
    assert load_live(Store(bucket), "m", Device()).version == 1


def cut_off_after(count):
    """Let that many changes to the models through. After that the writer is as good as dead: it cannot even unlock."""
    changes = itertools.count()
    dead = threading.Event()

    def rule(request, forward):
        if request.method not in ("GET", "HEAD") and not request.path.endswith(".lock") and next(changes) >= count:
            dead.set()
        return refusal("AccessDenied", request) if dead.is_set() else forward()

    return rule


def test_a_write_that_arrives_after_its_lock_ran_out_overwrites_nothing(bucket, proxy, monkeypatch):
    add(bucket, 1, 2, 3)
    run("promote", "m", 1, "--models", bucket)
    writing = threading.Event()
    overtaken = threading.Event()

    def hold_the_record(request, forward):
        if request.method == "PUT" and request.path.endswith("deployment.json"):
            writing.set()
            overtaken.wait(30)
        return forward()

    proxy.rule = hold_the_record
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1)
    command = [DENSERVE, "promote", "m", "2", "--models", bucket]
    with subprocess.Popen(command, env=os.environ | proxy.environment, stderr=subprocess.PIPE, text=True) as slow:
        assert writing.wait(30)
        slow.send_signal(signal.SIGSTOP)
        try:
            run("promote", "m", 3, "--models", bucket)
        finally:
            overtaken.set()
            slow.send_signal(signal.SIGCONT)
        assert "another command changed m/deployment.json" in slow.communicate()[1]
    assert slow.returncode == 1
    assert [event.version for event in Store(bucket).deployment("m").history] == [1, 3]


def test_a_poll_takes_few_requests_however_many_versions_there_are(bucket, proxy):
    client = client_of(bucket)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda version: client.put(f"m/{version}/model.onnx", graph(version)), range(1, 1101)))

    def polls():
        return [at for at, request in enumerate(proxy.requests) if request.path.endswith("store.json")]

    with serving(bucket, env=proxy.environment) as server:
        assert answering(server) == 1100
        assert len(server.get("/models/m").json()["versions"]) == 1100
        wait_for(lambda: len(polls()) >= 4)
        assert polls()[3] - polls()[2] <= 6
        assert any("continuation-token" in request.path for request in proxy.requests)
        add(bucket, 9999)  # It comes last in a listing.
        wait_for(lambda: answering(server) == 9999, 2 * FOLLOW_SECONDS)


def test_an_outage_or_expired_credentials_leave_it_serving_and_leak_nothing(bucket, proxy):
    add(bucket, 1, 2)
    run("promote", "m", 2, "--models", bucket)
    faults = {
        "does not answer": lambda request, forward: None,
        "ExpiredToken": lambda request, forward: refusal("ExpiredToken", request, 400),
    }
    with serving(bucket, env=proxy.environment) as server:
        shown = ""
        for cause, proxy.rule in faults.items():
            wait_for(lambda cause=cause: cause in str(server.get("/models").json()["error"]))
            assert answering(server) == 2
            assert server.get("/health/ready").status_code == 200
            unloaded = server.post("/predict", json={"instances": [[1]], "version": 1})
            assert unloaded.status_code == 503
            shown += unloaded.text + server.get("/models").text + server.get("/metrics").text
        run("promote", "m", 1, "--models", bucket)
        proxy.behave()
        wait_for(lambda: answering(server) == 1)
        assert server.get("/models").json()["error"] is None
        assert server.get("/models/m").json()["failures"] == []
        assert "ExpiredToken" in server.log
        for secret in (ACCESS_KEY, SECRET_KEY, "Signature"):
            assert secret not in shown + server.log
