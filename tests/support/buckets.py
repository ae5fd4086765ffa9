"""A real MinIO on loopback, and a proxy that makes it misbehave."""

import http.client
import os
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from benchmarks.harness import HOST, free_ports, launch, wait_for
from support.programs import require_program

ACCESS_KEY = "denserve-test-key"
SECRET_KEY = "denserve-test-secret"
_BUCKET = "models"

in_folder_and_bucket = pytest.mark.parametrize("store", ["folder", "bucket"], indirect=True)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    program = require_program("minio")
    data = tmp_path_factory.mktemp("minio")
    (data / _BUCKET).mkdir()
    port, console_port = free_ports(2)
    command = [program, "server", data, "--address", f"{HOST}:{port}", "--console-address", f"{HOST}:{console_port}"]
    environment = {
        "HOME": str(tmp_path_factory.mktemp("minio-home")),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with launch(command, port, environment) as server:
        wait_for(lambda: server.answers("/minio/health/cluster"), what="MinIO")
        yield server


@pytest.fixture
def bucket(minio, monkeypatch):
    """The URL of an empty prefix. With these variables set, no client looks for a metadata service."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{minio.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("NO_PROXY", HOST)
    return f"s3://{_BUCKET}/{uuid.uuid4().hex}/store"


def client_of(url):
    import obstore

    return obstore.store.from_url(url, client_options={"allow_http": True})


def put(store, key, data):
    """Write a file in a folder or a bucket, as a user's own tool would."""
    if isinstance(store, str):
        client_of(store).put(key, data)
    else:
        (store / key).parent.mkdir(parents=True, exist_ok=True)
        (store / key).write_bytes(data)


def copy_into(store, folder):
    for path in folder.rglob("*"):
        if path.is_file():
            put(store, path.relative_to(folder).as_posix(), path.read_bytes())


class Request(NamedTuple):
    method: str
    path: str
    headers: dict


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


def refusal(code, request, status=403):
    """Refuse as S3 does, which quotes what was signed."""
    body = f"<Error><Code>{code}</Code><Signed>{request.headers}</Signed></Error>"
    return Answer(status, {}, body.encode())


class Proxy(ThreadingHTTPServer):
    """`rule(request, forward)` gives each request's `Answer`, or None to hang up."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.upstream = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc
        self.environment = {"AWS_ENDPOINT_URL": f"http://{HOST}:{self.server_port}"}
        self.requests = []
        self.behave()

    def behave(self):
        self.rule = lambda request, forward: forward()

    def handle_error(self, request, client_address):
        """A client that was killed is no error."""


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        request = Request(self.command, self.path, dict(self.headers))
        body = self.rfile.read(int(self.headers.get("content-length", 0)))

        def forward():
            connection = http.client.HTTPConnection(self.server.upstream)
            connection.request(request.method, request.path, body, request.headers)
            reply = connection.getresponse()
            answer = Answer(reply.status, dict(reply.headers), reply.read())
            connection.close()
            return answer

        self.server.requests.append(request)
        answer = self.server.rule(request, forward)
        if answer is None:
            return
        self.send_response_only(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(answer.body), "Connection": "close"}).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@contextmanager
def proxied():
    with Proxy() as proxy:
        thread = threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.02})
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join()
