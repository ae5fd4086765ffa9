"""Two replicas follow one store behind HAProxy, under load, through a rolling restart and a promotion.

The proxy never retries, and learns of a replica's state from /health/ready alone, so no failure is hidden.
"""

import csv
import http.client
import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager

from deploy.harness import Bench, bench, call, expect, free_ports, wait_for

CALLERS = 8
DRAIN_SECONDS = 3
BODY = json.dumps({"model": "step", "instances": [[1]]}).encode()
PROXY = """\
global
    maxconn 200
    nbthread 1
defaults
    mode http
    retries 0
    retry-on none
    timeout connect 5s
    timeout client 60s
    timeout server 30s
listen denserve
    bind 127.0.0.1:{front}
    stats uri /proxy
    balance roundrobin
    option httpchk GET /health/ready
    timeout check 5s
    default-server check inter 500ms fall 2 rise 1
    http-response set-header X-Replica %s
    server a 127.0.0.1:{a}
    server b 127.0.0.1:{b}
"""


class Load:
    def __init__(self, port: int) -> None:
        self.port = port
        self.answers: list[tuple[str | None, int]] = []  # A replica and a version.
        self.failures: list[str] = []
        self.stopped = threading.Event()

    def caller(self) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            while not self.stopped.is_set():
                try:
                    connection.request("POST", "/predict", BODY)
                    reply = connection.getresponse()
                    data = reply.read()
                    if reply.status != 200:
                        raise ValueError(f"status {reply.status}")
                    answer = json.loads(data)
                    if answer["predictions"] != [answer["version"] - 1]:
                        raise ValueError("the answer is not that of the version named")
                    self.answers.append((reply.getheader("X-Replica"), answer["version"]))
                except Exception as error:  # Whatever it is, the caller had no good answer.
                    self.failures.append(f"{type(error).__name__}: {error}")
                    connection.close()

    def settle(self, version: int) -> None:
        """Until 500 new answers in a row come from that version, and from both replicas."""
        start, wanted = len(self.answers), {("a", version), ("b", version)}
        wait_for(
            f"version {version} from both replicas",
            lambda: len(self.answers) > start + 500 and set(self.answers[-500:]) == wanted,
        )


@contextmanager
def loading(port: int) -> Iterator[Load]:
    load = Load(port)
    threads = [threading.Thread(target=load.caller) for _ in range(CALLERS)]
    for thread in threads:
        thread.start()
    try:
        yield load
    finally:
        load.stopped.set()
        for thread in threads:
            thread.join()


class Replicas:
    def __init__(self, here: Bench) -> None:
        self.here = here
        self.front, a, b = free_ports(3)
        self.ports = {"a": a, "b": b}
        self.running = {
            name: here.serve(port, workers=2, drain_seconds=DRAIN_SECONDS) for name, port in self.ports.items()
        }
        (here.folder / "haproxy.cfg").write_text(PROXY.format(front=self.front, **self.ports))
        here.start("haproxy", "-db", "-f", here.folder / "haproxy.cfg")
        wait_for("both replicas", lambda: self.in_rotation("a") and self.in_rotation("b"))

    def in_rotation(self, name: str) -> bool:
        rows = csv.DictReader(call(self.front, "/proxy;csv")[1].decode().splitlines())
        return any((row["svname"], row["status"], row["check_status"]) == (name, "UP", "L7OK") for row in rows)

    def restart(self, name: str, drain_seconds: int) -> None:
        """`drain_seconds` is the new process's."""
        self.running[name].terminate()
        status = self.running[name].wait(DRAIN_SECONDS + 35)
        expect(status == 0, f"replica {name} exits 0 on SIGTERM", status)
        wait_for(f"replica {name} to leave", lambda: not self.in_rotation(name))
        self.running[name] = self.here.serve(self.ports[name], workers=2, drain_seconds=drain_seconds)
        wait_for(f"replica {name} to return", lambda: self.in_rotation(name))


def main() -> None:
    with bench("haproxy") as here:
        here.publish_two_versions("step")
        replicas = Replicas(here)
        start = time.monotonic()
        with loading(replicas.front) as load:
            load.settle(1)
            for name in replicas.ports:
                replicas.restart(name, drain_seconds=0)  # For the control, below.
                load.settle(1)
            here.denserve("promote", "step", "2", "--force")
            promoted = time.monotonic()
            load.settle(2)
            print(f"        both replicas had the promotion within {time.monotonic() - promoted:.1f} s")
        print(f"        answers by replica and version: {dict(sorted(Counter(load.answers).items()))}")
        claim = f"none of {len(load.answers):,} requests failed in {time.monotonic() - start:.0f} s"
        expect(not load.failures, claim, Counter(load.failures))

        with loading(replicas.front) as load:
            load.settle(2)
            replicas.restart("a", drain_seconds=0)
        expect(load.failures, f"control: with no drain delay, one restart fails {len(load.failures):,}", "none")


if __name__ == "__main__":
    main()
