"""The predictor and its observers, with no transport."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest

from denserve_serving.budget import Budget
from denserve_serving.errors import NotFoundError
from denserve_serving.inference.allowance import UNLIMITED
from denserve_serving.runtime.device import Device
from denserve_serving.scheduling.observers import Observer, Observers
from denserve_serving.scheduling.predictor import Predictor
from denserve_serving.scheduling.records import FailedRequest, Origin
from denserve_serving.scheduling.registry import Registry
from denserve_serving.store.layout import Store


@dataclass
class Query:
    cells: list
    model: str = "sum"
    version: int | None = None
    threshold: float | None = None
    warnings: dict = field(default_factory=dict)


class Caller:
    abandoned = False

    def __init__(self, synthetic=False):
        self.origin = Origin("test", synthetic=synthetic)
        self.outcome = asyncio.get_running_loop().create_future()

    def write(self, prediction, large):
        return prediction

    def answer(self, prediction):
        self.outcome.set_result(prediction)

    def fail(self, error):
        self.outcome.set_result(error)


class CallerThatCannotReply(Caller):
    def answer(self, prediction):
        raise RuntimeError("the reply is broken")


class Recorder(Observer):
    def __init__(self):
        self.groups = []
        self.failures = []

    def on_predictions(self, group):
        self.groups.append(group)

    def on_failure(self, failure):
        self.failures.append(failure)


class BrokenObserver(Observer):
    def on_predictions(self, group):
        raise RuntimeError("the observer is broken")

    def on_failure(self, failure):
        raise RuntimeError("the observer is broken")


@asynccontextmanager
async def running(store, *observers):
    registry = Registry(Store(store), Device())
    await registry.start([])
    try:
        async with asyncio.timeout(30):
            published = Observers(observers)
            yield Predictor(registry, published, Budget(), max_queue_seconds=1)
            published.flush()
    finally:
        registry.stop()


def ask(predictor, query, caller=None):
    caller = caller or Caller()
    batcher = predictor.choose(query, UNLIMITED)
    predictor.submit(batcher, batcher.model.encoder.encode(query.cells, query.warnings), query, caller)
    return caller.outcome


def values(prediction):
    return prediction.result.values[prediction.start : prediction.stop].tolist()


def test_it_gives_a_record_from_the_version_that_was_asked_for(shared_store):
    async def scenario():
        async with running(shared_store) as predictor:
            live = await ask(predictor, Query([[1, 2]]))
            if asyncio.isfuture(loading := predictor.choose(Query([], version=9), UNLIMITED)):
                await loading
            older = await ask(predictor, Query([[1, 2]], version=9))
        assert live.model.version == 10
        assert values(live) == [103]
        assert older.model.version == 9
        assert values(older) == [3]

    asyncio.run(scenario())


def test_it_raises_for_what_it_cannot_start_and_tells_the_caller_of_what_fails_later(shared_store):
    async def scenario():
        async with running(shared_store) as predictor:
            with pytest.raises(NotFoundError, match="tea"):
                predictor.choose(Query([], model="tea"), UNLIMITED)
            with pytest.raises(NotFoundError, match="version 3"):
                predictor.choose(Query([], version=3), UNLIMITED)
            assert (await ask(predictor, Query([[3e38, 3e38]]))).code == "output_not_finite"

    asyncio.run(scenario())


def test_observers_get_a_pass_in_groups_that_are_alike(shared_store):
    recorder = Recorder()

    async def scenario():
        async with running(shared_store, recorder) as predictor:
            callers = [Caller(), Caller(), Caller(synthetic=True)]
            await asyncio.gather(*[ask(predictor, Query([[1, 2], [3, 4]]), caller) for caller in callers])

    asyncio.run(scenario())
    assert [(group.start, group.stop) for group in recorder.groups] == [(0, 4), (4, 6)]
    assert [group.synthetic for group in recorder.groups] == [False, True]
    assert [len(group.predictions) for group in recorder.groups] == [2, 1]


def test_an_observer_that_raises_costs_no_request_and_no_other_observer(shared_store, caplog):
    recorder = Recorder()

    async def scenario():
        async with running(shared_store, BrokenObserver(), recorder) as predictor:
            for number in range(3):
                assert values(await ask(predictor, Query([[number, 0]]))) == [100 + number]

    asyncio.run(scenario())
    assert len(recorder.groups) == 3
    assert caplog.text.count("the observer BrokenObserver failed") == 1


def test_an_observer_that_raises_on_a_failure_costs_no_other_observer():
    recorder = Recorder()
    failure = FailedRequest(Origin("test"), "sum", "invalid_row", 422, 0.1)

    async def scenario():
        Observers([BrokenObserver(), recorder]).publish_failure(failure)

    asyncio.run(scenario())
    assert recorder.failures == [failure]


def test_a_reply_that_raises_fails_only_its_own_request(shared_store):
    recorder = Recorder()

    async def scenario():
        async with running(shared_store, recorder) as predictor:
            broken = ask(predictor, Query([[1, 0]]), CallerThatCannotReply())
            neighbour = ask(predictor, Query([[2, 0]]))
            assert str(await broken) == "the reply is broken"
            assert values(await neighbour) == [102]
            assert values(await ask(predictor, Query([[3, 0]]))) == [103]

    asyncio.run(scenario())
    assert [values(each) for group in recorder.groups for each in group.predictions] == [[102], [103]]
