"""POST /outcomes, the accuracy route, request ids and the canary's split, on real servers."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run, spawn, wait_for
from support.churn import customers, rows_of

GOOD = {"customer": 1, "churn": "yes"}


def send(server, outcomes, **settings):
    return server.post("/outcomes", json={"model": "churn", "outcomes": outcomes}, **settings)


def test_outcomes_survive_a_kill_and_show_in_the_route_and_the_metrics(site):
    frame = customers(400, 10_000, changed=True)
    with site.serving("--accept-outcomes") as server:
        assert server.get("/models/churn/accuracy").json()["versions"] == {}
        request_id = site.ask(server, frame).headers["x-request-id"]
        by_row = [
            {"request_id": request_id, "row": at + 1, "churn": label} for at, label in enumerate(frame.churn[:200])
        ]
        assert send(server, by_row).json() == {"model": "churn", "accepted": 200}
        by_id = [{"Customer": str(row.customer), "CHURN": row.churn.upper()} for row in frame[200:].itertuples()]
        body = gzip.compress(json.dumps({"outcomes": [*by_id, GOOD]}).encode())
        assert server.post("/outcomes", content=body, headers={"Content-Encoding": "gzip"}).status_code == 200
        server.process.kill()
    with (site.log / "outcomes/churn/inbox.jsonl").open("ab") as inbox:
        inbox.write(b'\n{"received": 1, "outco')
    with site.serving("--accept-outcomes") as server:
        send(server, [GOOD | {"customer": 2}])
        assert "DEGRADED" in site.run("outcomes", "churn").out
        accuracy = server.get("/models/churn/accuracy").json()
        metrics = server.get("/metrics").text
    assert accuracy["degraded"] is True
    assert (accuracy["versions"]["1"]["rows"], accuracy["versions"]["1"]["positives"]) == (
        400,
        (frame.churn == "yes").sum(),
    )
    assert 'denserve_degraded{model="churn"} 1' in metrics
    assert 'denserve_unmatched_outcomes{model="churn"} 2' in metrics


def test_none_is_lost_while_workers_replicas_and_a_command_share_the_folder(site):
    with site.serving("--accept-outcomes", "--workers", 2) as one, site.serving("--accept-outcomes") as other:
        with ThreadPoolExecutor(6) as pool:
            sent = [
                pool.submit(send, (one, other)[at % 2], [GOOD | {"customer": at}], headers={"Connection": "close"})
                for at in range(400)
            ]
            while not sent[-1].done():
                site.outcomes()
        assert {each.result().status_code for each in sent} == {200}
    assert site.outcomes().outcomes == 400


def test_bad_outcomes_are_refused_whole(site):
    cases = {
        'needs the target, "churn"': {"customer": 1},
        'must be one of "no", "yes", got "maybe"': GOOD | {"churn": "maybe"},
        "got a list": GOOD | {"churn": ["yes"]},
        'needs "customer", or else': {"churn": "yes", "request_id": "r"},
        "counts from 1": {"churn": "yes", "request_id": "r", "row": 0},
        "ISO 8601": GOOD | {"time": "03/04/2030"},
        "printable": GOOD | {"customer": "a" * 300},
        "expected an object": [1, "yes"],
    }
    with site.serving("--accept-outcomes", "--max-rows", 10, "--max-body-bytes", 10_000) as server:
        for cause, outcome in cases.items():
            reply = send(server, [GOOD, outcome])
            assert (reply.status_code, reply.json()["code"]) == (422, "invalid_outcome")
            assert reply.json()["error"].startswith("outcome 2: ") and cause in reply.json()["error"]
        assert send(server, []).status_code == 422
        assert send(server, [GOOD] * 11).status_code == 413
        bomb = gzip.compress(b" " * 100_000)
        assert server.post("/outcomes", content=bomb, headers={"Content-Encoding": "gzip"}).status_code == 413
        assert server.post("/outcomes", content=b" " * 20_000).status_code == 413
        assert server.post("/outcomes", content=b"{").status_code == 400
        assert server.post("/outcomes", json={"model": "../churn", "outcomes": [GOOD]}).status_code == 404
        assert send(server, [GOOD], headers={"Origin": "http://elsewhere.example"}).status_code == 403
        assert "denserve_inflight_bytes 0" in server.get("/metrics").text
    assert site.outcomes().outcomes == 0


def test_the_route_is_off_by_default_and_needs_the_log(site, server):
    with site.serving() as logging:
        assert send(logging, [GOOD]).status_code == 404
    assert server.get("/models/coffee/accuracy").json()["code"] == "no_accuracy"
    assert "needs --prediction-log" in spawn("serve", "--accept-outcomes", "--models", site.store, status=2).err


@pytest.mark.parametrize(
    ("variables", "accepted"),
    [
        ({"DENSERVE_API_KEYS": "api"}, []),
        ({"DENSERVE_API_KEYS": "api", "DENSERVE_OUTCOME_KEYS": "api,own"}, ["own"]),
        ({"DENSERVE_OUTCOME_KEYS": "own"}, ["own"]),
    ],
)
def test_it_takes_only_keys_of_its_own(site, variables, accepted):
    with site.serving("--accept-outcomes", env=variables) as server:
        for key in ("", "api", "own"):
            assert send(server, [GOOD], headers={"X-API-Key": key}).status_code == (200 if key in accepted else 401)
        if "DENSERVE_API_KEYS" in variables:
            assert server.get("/models/churn/accuracy", headers={"X-API-Key": "own"}).status_code == 401


@pytest.mark.parametrize("path", ["--fast-lane", "--no-fast-lane"])
def test_with_the_log_on_every_reply_has_a_request_id(site, server, path):
    body = {"instances": rows_of(customers(1, 1))}
    with site.serving(path) as logging:
        replies = [logging.post("/predict", json=body), logging.post("/predict", json={}), logging.get("/models")]
        assert logging.post("/predict", json=body, headers={"X-Request-ID": "own"}).headers["x-request-id"] == "own"
    assert len({reply.headers["x-request-id"] for reply in replies}) == 3
    assert "x-request-id" not in server.get("/models").headers


def test_one_id_always_gets_one_version(site):
    run("threshold", "churn", "f1", "--canary", 50, "--models", site.store)
    rows = rows_of(customers(40, 10_000))

    def versions(*requests):
        return {server.predict(instances)["version"] for instances in requests for server in (one, other)}

    with site.serving() as one, site.serving() as other:
        found = []
        for row in rows:
            respelt = {"CUSTOMER": f"{row['customer']}.0", "note": 2**70} | {name: row[name] for name in list(row)[1:]}
            [version] = versions([row], [row | {"age": 30}], [row, respelt], [row] * 50)
            found.append(version)
        assert 8 <= found.count(2) <= 32
        for row, version in zip(rows[:4], found, strict=False):
            assert versions([row] * 15_000) == {version}
        assert versions(*[rows[:2]] * 15) == versions(*[[[40, 50, 2, "pro"]]] * 15) == {1, 2}
        wait_for(lambda: 'denserve_agreement{model="churn",version="2"}' in one.get("/metrics").text)
