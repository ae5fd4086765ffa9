"""Checks that a server's answers are right, since the speed of wrong ones means nothing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPException

import numpy as np

from benchmarks.serving.client import send
from benchmarks.serving.errors import BenchmarkError
from benchmarks.serving.load import varied
from benchmarks.serving.networks import Array
from benchmarks.serving.protocols import Protocol, Reply, Request
from benchmarks.serving.stores import Model
from benchmarks.serving.workloads import Workload

TOLERANCE = 1e-5
_CALLERS = 8


@dataclass(frozen=True)
class Question:
    request: Request
    expected: Array


@dataclass(frozen=True)
class Traffic:
    questions: list[Question]  # Whose answers are checked.
    load: list[Request]


def make_traffic(protocol: Protocol, model: Model, workload: Workload) -> Traffic:
    """Make a question for each caller, and the requests of the load. Their rows depend on the workload alone."""
    batches = (model.rows(workload.rows, seed) for seed in range(1, _CALLERS + 1))
    questions = [Question(protocol.request(model.name, rows), model.probabilities(rows)) for rows in batches]
    return Traffic(questions, varied(lambda seed: protocol.request(model.name, model.rows(workload.rows, seed))))


def check_server(port: int, protocol: Protocol, questions: Sequence[Question]) -> None:
    """Asks them all at once, so that a server that batches has the chance to mix up its callers."""
    try:
        with ThreadPoolExecutor(len(questions)) as callers:
            replies = list(callers.map(lambda question: send(port, question.request), questions))
    except (OSError, HTTPException) as error:
        raise BenchmarkError(f"a request failed: {error!r}") from None
    for question, reply in zip(questions, replies, strict=True):
        check_reply(protocol, reply, question.expected)


def check_reply(protocol: Protocol, reply: Reply, expected: Array) -> None:
    if reply.status != 200:
        raise BenchmarkError(f"expected status 200, got {reply.status}: {reply.body[:300]!r}")
    try:
        answer = protocol.answer(reply)
    except (ValueError, LookupError, TypeError) as error:
        raise BenchmarkError(f"unreadable reply ({error!r}): {reply.body[:300]!r}") from None
    for values in (answer.probabilities, answer.predictions):
        if values is not None and values.shape != expected.shape:
            raise BenchmarkError(f"expected answers of shape {expected.shape}, got {values.shape}")
    close = np.abs(answer.probabilities - expected) <= TOLERANCE  # False for NaN.
    if not close.all():
        row = int(np.argmin(close))
        raise BenchmarkError(f"row {row + 1}: expected probability {expected[row]}, got {answer.probabilities[row]}")
    if answer.predictions is None:
        return
    wrong = (answer.predictions != (expected >= 0.5)) & (np.abs(expected - 0.5) > TOLERANCE)
    if wrong.any():
        row = int(np.argmax(wrong))
        raise BenchmarkError(f"row {row + 1}: probability {expected[row]} was decided as {answer.predictions[row]}")
