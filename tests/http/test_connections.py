"""A connection loses no request: not to a keep-alive timer, and not to an offer to change protocol."""

import json
import select
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import parse_headers

import pytest
from support import ROOT, serving

H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
OFFERS = {
    "h2c": H2C,
    "websocket": b"Connection: upgrade\r\nUPGRADE: websocket\r\n",
    "two": b"Upgrade: TLS/1.2\r\nConnection: keep-alive, Upgrade\r\nUpgrade: h2c\r\n",
}
HEALTH = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n%b\r\n"
OWN_SERVERS = ["fast path", "no fast path"]
ALL_SERVERS = [*OWN_SERVERS, "plain uvicorn"]


@pytest.fixture(scope="module")
def servers(shared_store):
    uvicorn = (sys.executable, "-m", "uvicorn", "app.main:app")
    with ExitStack() as stack:
        yield {
            "fast path": stack.enter_context(serving(shared_store, "--keep-alive-seconds", 1)),
            "no fast path": stack.enter_context(serving(shared_store, "--keep-alive-seconds", 1, "--no-fast-lane")),
            "plain uvicorn": stack.enter_context(serving(shared_store, command=uvicorn, cwd=ROOT)),
        }


class Caller:
    def __init__(self, connection):
        self.send = connection.sendall
        self._connection = connection
        self._file = connection.makefile("rb", buffering=0)

    def reply(self):
        line = self._file.readline()
        assert line, "the server closed the connection"
        length = int(parse_headers(self._file).get("content-length", 0))
        body = b""
        while len(body) < length:
            body += self._file.read(length - len(body))
        return int(line.split()[1]), body

    def prediction(self):
        status, body = self.reply()
        assert status == 200, body
        return json.loads(body)["predictions"][0]

    def hears_nothing_for(self, seconds):
        return not select.select([self._connection], [], [], seconds)[0]

    def stop_sending(self):
        self._connection.shutdown(socket.SHUT_WR)

    def is_closed(self):
        return self._file.read(1) == b""


@pytest.fixture
def caller(request, servers):
    with servers[request.param].connect() as connection:
        yield Caller(connection)


def post(number, extra=b"", chunked=False, rows=1):
    """Give the head and the body of a request whose answer is 100 + number."""
    body = json.dumps({"model": "sum", "instances": [[number, 0]] * rows}).encode()
    framing = b"Content-Length: %d" % len(body)
    if chunked:
        framing = b"Transfer-Encoding: chunked"
        body = b"5\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n" % (body[:5], len(body) - 5, body[5:])
    return b"POST /predict HTTP/1.1\r\nHost: localhost\r\n%b%b\r\n\r\n" % (extra, framing), body


def whole(*arguments, **options):
    return b"".join(post(*arguments, **options))


@pytest.mark.parametrize("caller", OWN_SERVERS, indirect=True)
def test_a_busy_connection_outlives_the_keep_alive_time_and_an_idle_one_does_not(caller):
    caller.send(whole(1))
    assert caller.prediction() == 101
    caller.send(HEALTH % b"")
    assert caller.reply()[0] == 200
    until = time.monotonic() + 1.5
    while time.monotonic() < until:
        caller.send(whole(1))
        assert caller.prediction() == 101
    assert caller.is_closed()


@pytest.mark.parametrize("caller", OWN_SERVERS, indirect=True)
def test_a_request_that_began_before_the_last_reply_is_not_taken_for_idleness(caller):
    request = whole(2)
    caller.send(HEALTH % b"" + request[:30])
    assert caller.reply()[0] == 200
    assert caller.hears_nothing_for(1.5)
    caller.send(request[30:])
    assert caller.prediction() == 102


@pytest.mark.parametrize("chunked", [False, True], ids=["length", "chunked"])
@pytest.mark.parametrize("offer", OFFERS)
@pytest.mark.parametrize("caller", ALL_SERVERS, indirect=True)
def test_an_upgrade_offer_is_ignored_however_the_request_arrives(caller, offer, chunked):
    head, body = post(1, OFFERS[offer], chunked)
    request = head + body
    caller.send(request)
    assert caller.prediction() == 101
    for cut in (len(head), len(head) - 1, len(head) + 7, 30):
        caller.send(request[:cut])
        assert caller.hears_nothing_for(0.02)
        caller.send(request[cut:])
        assert caller.prediction() == 101
    caller.send(whole(2))
    assert caller.prediction() == 102


@pytest.mark.parametrize("caller", ALL_SERVERS, indirect=True)
def test_pipelined_offers_are_answered_in_order(caller):
    requests = [whole(n, H2C if n % 3 else b"", chunked=n % 2 == 0) for n in range(12)]
    caller.send(HEALTH % H2C + b"".join(requests))
    assert caller.reply()[0] == 200
    assert [caller.prediction() for _ in requests] == list(range(100, 112))


@pytest.mark.parametrize("caller", ALL_SERVERS, indirect=True)
def test_an_offer_goes_with_expect_a_large_body_and_close(caller):
    head, body = post(1, H2C + b"Expect: 100-continue\r\n", rows=50_000)
    caller.send(head)
    assert caller.reply()[0] == 100
    caller.send(body)
    assert caller.prediction() == 101
    caller.send(whole(2, b"Connection: close, Upgrade\r\nUpgrade: h2c\r\n"))
    assert caller.prediction() == 102
    assert caller.is_closed()


@pytest.mark.parametrize("caller", ALL_SERVERS, indirect=True)
def test_the_body_of_an_offer_is_never_read_as_a_request(caller):
    body = HEALTH % b""
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n%bContent-Length: %d\r\n\r\n" % (H2C, len(body))
    caller.send(head + body + whole(1))
    assert caller.reply()[0] == 400
    assert caller.prediction() == 101


@pytest.mark.parametrize("caller", OWN_SERVERS, indirect=True)
def test_an_offer_does_not_lift_the_limit_on_headers(caller):
    caller.send(whole(1, H2C + b"X-Padding: %b\r\n" % (b"x" * 66_000)))
    assert caller.reply()[0] == 431


@pytest.mark.parametrize("caller", ALL_SERVERS, indirect=True)
def test_connect_is_refused(caller):
    caller.send(b"CONNECT /predict HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert caller.reply()[0] in (400, 405)


@pytest.mark.parametrize("rows", [[1], [1, 1, 1], [100_000], [1, 100_000, 1]], ids=str)
@pytest.mark.parametrize("caller", OWN_SERVERS, indirect=True)
def test_a_caller_that_closes_its_sending_half_gets_its_replies(caller, rows):
    caller.send(b"".join(whole(number, rows=count) for number, count in enumerate(rows)))
    caller.stop_sending()
    assert [caller.prediction() for _ in rows] == list(range(100, 100 + len(rows)))
    assert caller.is_closed()


BAD_REQUESTS = {
    "no request": (b"nonsense\r\n\r\n", 400),
    "a bad chunk": (post(1, chunked=True)[0] + b"zz\r\n", 400),
    "long headers": (whole(1, b"X-Padding: %b\r\n" % (b"x" * 66_000)), 431),
}


@pytest.mark.parametrize("good", [1, 3])
@pytest.mark.parametrize("bad", BAD_REQUESTS)
@pytest.mark.parametrize("caller", OWN_SERVERS, indirect=True)
def test_good_requests_before_a_bad_one_get_their_answers(caller, bad, good):
    request, status = BAD_REQUESTS[bad]
    caller.send(b"".join(map(whole, range(good))) + request)
    assert [caller.prediction() for _ in range(good)] == list(range(100, 100 + good))
    assert caller.reply()[0] == status


@pytest.mark.parametrize("caller", OWN_SERVERS, indirect=True)
def test_a_long_pipeline_is_answered_in_order(caller):
    sizes = [2000 if number % 50 == 7 else 1 for number in range(1500)]
    stream = b"".join(whole(number, rows=count) for number, count in enumerate(sizes))
    with ThreadPoolExecutor(1) as sender:
        sender.submit(caller.send, stream)
        assert [caller.prediction() for _ in sizes] == list(range(100, 1600))
