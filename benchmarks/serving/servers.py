"""The servers that are timed. Another protocol or peer is one more entry here, with its targets in targets.py."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.serving.protocols import BINARY, OPEN_INFERENCE, PREDICT, TF_SERVING, Protocol

PEERS = Path(__file__).parents[1] / "peers"


@dataclass(frozen=True)
class Server:
    """`{store}` and `{port}` are filled in, in the command and the environment. It must listen on 127.0.0.1."""

    name: str
    command: tuple[str, ...]
    protocol: Protocol
    environment: Mapping[str, str] = field(default_factory=dict)


DENSERVE = Server(
    "denserve", (sys.executable, "-m", "denserve", "serve", "--models", "{store}", "--port", "{port}"), PREDICT
)
FASTAPI = Server("fastapi", (sys.executable, str(PEERS / "plain_fastapi.py"), "{store}", "{port}"), PREDICT)

PROTOCOLS = [
    replace(DENSERVE, name=name, protocol=protocol)
    for name, protocol in (("tf-serving", TF_SERVING), ("open-inference", OPEN_INFERENCE), ("binary", BINARY))
]


def _peer(name: str, environment: str, script: str, protocol: Protocol, *arguments: str) -> Server:
    """`make bench` makes each peer's own environment inside this one."""
    python = Path(sys.prefix, environment, "bin", "python")
    return Server(name, (str(python), str(PEERS / f"{script}_server.py"), "{store}", "{port}", *arguments), protocol)


_BATCHES = {"": "1", "-batched": "32"}
MOSEC = [_peer(f"mosec{suffix}", "mosec", "mosec", PREDICT, batch) for suffix, batch in _BATCHES.items()]
MLSERVER = _peer("mlserver", "mlserver", "mlserver", OPEN_INFERENCE)
BOOSTING = [
    _peer(f"{library}{suffix}", "mosec", "boosting", PREDICT, batch, library)
    for library in ("lightgbm", "catboost")
    for suffix, batch in _BATCHES.items()
]

SERVERS = {server.name: server for server in (DENSERVE, *PROTOCOLS, FASTAPI, *MOSEC, MLSERVER, *BOOSTING)}
