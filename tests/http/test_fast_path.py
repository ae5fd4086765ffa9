"""The same bytes get the same replies with the fast path and without it."""

import contextlib
import json
import re
import socket
import time
from http.client import HTTPResponse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import serving

BODIES = [
    *(json.dumps({"model": "sum", "instances": [[n, 1]] * n}).encode() for n in (1, 2, 3, 5000)),
    b'{"model": "sum", "version": 9, "instances": [{"x1": 1, "x2": 2}]}',
    b'{"model": "sum", "instances": [[1]]}',
    b'{"model": "sum", "instances": [[7, 1]]}',
    b'{"model": "sum", "instances": [[3e38, 3e38]]}',
    b'{"model": "tea", "instances": [[1]]}',
    b"{",
    b"",
]
LAST = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"


def post(body, extra=b"", path=b"/predict", version=b"1.1"):
    return b"POST %b HTTP/%b\r\nHost: localhost\r\n%bContent-Length: %d\r\n\r\n%b" % (
        path,
        version,
        extra,
        len(body),
        body,
    )


def chunked(body):
    pieces = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (body[:5], body[5:]) if piece)
    return b"POST /predict HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % pieces


bodies = st.sampled_from(BODIES)
extras = st.sampled_from(
    [
        b"X-Request-ID: r-1\r\n",
        b"Expect: 100-continue\r\n",
        b"Origin: http://elsewhere.example\r\n",
        b"Origin: http://localhost\r\n",
    ]
)
others = st.sampled_from([b"GET /health/ready", b"GET /predict", b"HEAD /predict", b"GET /nowhere"])
requests = st.one_of(
    bodies.map(post),
    bodies.map(post),
    bodies.map(chunked),
    st.builds(post, bodies, extras),
    st.builds(post, bodies, path=st.sampled_from([b"/predict?x=1", b"/%70redict", b"/models"])),
    others.map(lambda line: line + b" HTTP/1.1\r\nHost: localhost\r\n\r\n"),
)
endings = st.one_of(
    st.just(LAST),
    st.builds(post, bodies, st.just(b"Connection: close\r\n")),
    st.builds(post, bodies, version=st.just(b"1.0")),
)


@pytest.fixture(scope="module")
def both(shared_store, server):
    with serving(shared_store, "--no-fast-lane") as plain:
        yield server, plain


def read_all(connection):
    received = b""
    with contextlib.suppress(ConnectionError):
        while data := connection.recv(1 << 16):
            received += data
    return re.sub(rb"date: [^\r]*\r\n|HTTP/1.1 100 Continue\r\n\r\n", b"", received)


def exchange(server, stream, cuts=()):
    with server.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        edges = [0, *sorted(int(cut * len(stream)) for cut in cuts), len(stream)]
        for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            connection.sendall(stream[start:stop])
            time.sleep(0.001)  # So that the pieces tend to arrive apart.
        return read_all(connection)


@settings(max_examples=150)
@given(st.lists(requests, max_size=6), endings, st.lists(st.floats(0, 0.999), max_size=4))
def test_pipelined_and_split_streams_get_the_same_replies(both, sent, ending, cuts):
    fast, plain = (exchange(server, b"".join(sent) + ending, cuts) for server in both)
    assert fast == plain
    assert fast.count(b"HTTP/1.1 ") == len(sent) + 1


@settings(max_examples=60)
@given(st.lists(bodies.map(post) | st.builds(post, bodies, extras), min_size=1, max_size=4), requests)
def test_requests_sent_in_turn_get_the_same_replies(both, sent, pipelined):
    def converse(server):
        with server.connect() as connection:
            received = b""
            for request in sent * 2:
                connection.sendall(request)
                reply = HTTPResponse(connection)
                reply.begin()
                received += b"%d %b" % (reply.status, reply.read())
            connection.sendall(sent[0] + pipelined + LAST)
            return received + read_all(connection)

    assert converse(both[0]) == converse(both[1])


@pytest.mark.parametrize("extra", [b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"Bad Header\r\n"])
def test_conflicting_lengths_and_bad_headers_are_refused_alike(both, extra):
    fast, plain = (exchange(server, post(BODIES[0], extra)) for server in both)
    assert fast == plain
    assert fast.startswith(b"HTTP/1.1 400")


@settings(max_examples=40)
@given(st.lists(requests, min_size=1, max_size=3), st.floats(0, 1))
def test_a_caller_that_closes_early_disturbs_nothing(both, sent, cut):
    stream = b"".join(sent)
    for server in both:
        with server.connect() as connection:
            connection.sendall(stream[: int(cut * len(stream))])
        assert server.predict([[1, 2]], model="sum")["predictions"] == [103]
        assert "Traceback" not in server.log
