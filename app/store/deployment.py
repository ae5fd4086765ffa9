"""deployment.json and store.json: which version is live, and which model answers by default."""

from datetime import UTC, datetime
from typing import Literal, Self

from app.store.records import Part, Record

Action = Literal["live"]


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Event(Part):
    time: str
    action: Action
    version: int
    reason: str


class Deployment(Record):
    live: int | None
    previous: list[int] = []
    history: list[Event] = []

    @property
    def candidates(self) -> list[int]:
        """The live version, then those that may stand in for it, the most recent first."""
        return [] if self.live is None else [self.live, *reversed(self.previous)]

    def with_live(self, version: int, reason: str) -> Self:
        previous = [earlier for earlier in reversed(self.candidates) if earlier != version]
        event = Event(time=now(), action="live", version=version, reason=reason)
        return self.model_copy(update={"live": version, "previous": previous, "history": [*self.history, event]})


class StoreRecord(Record):
    default: str
