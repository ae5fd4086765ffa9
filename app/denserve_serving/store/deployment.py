"""deployment.json and store.json: which versions take traffic, and which model answers by default.

Each change is a pure function from one record to the next.
"""

from datetime import UTC, datetime
from itertools import groupby
from typing import Any, Literal, Self

from pydantic import Field

from denserve_serving.errors import NotFoundError, show
from denserve_serving.store.records import Part, Record

Action = Literal["live", "canary", "shadow", "held", "refused", "ended", "rolled back", "unconfirmed", "pruned"]
_MAX_EVENTS = 1000


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Event(Part):
    time: str
    action: Action
    version: int
    reason: str
    forced: bool | None = None


class Canary(Part):
    version: int
    percent: float = Field(gt=0, le=100)


class Deployment(Record):
    live: int | None
    canary: Canary | None = None
    shadow: int | None = None
    previous: list[int] = Field([], description="Versions that were live and were not rolled back, the latest last.")
    refused: list[int] = []
    best: int | None = Field(None, description="The version that has done best at the gate.")
    history: list[Event] = []

    @property
    def candidates(self) -> list[int]:
        """The live version, then those that were live before it, the most recent first."""
        if self.live is None:
            return []
        return [self.live, *reversed(self.previous)]

    @property
    def canary_or_shadow(self) -> int | None:
        """The version that is being tried beside the live one."""
        return self.canary.version if self.canary else self.shadow

    @property
    def refusals_in_a_row(self) -> int:
        """How many runs the gate has refused since a version last passed, or was promoted by hand."""
        count = 0
        for event in reversed(self.history):
            if event.action in ("live", "canary", "shadow", "held"):
                break
            if event.action == "refused":
                count += 1
        return count

    @property
    def changes_of_live(self) -> list[Event]:
        """The events that made another version live."""
        events = [event for event in self.history if event.action == "live"]
        return [next(repeats) for _, repeats in groupby(events, lambda event: event.version)]

    def last_event(self, version: int) -> Event | None:
        return next((event for event in reversed(self.history) if event.version == version), None)

    def check_answers(self, name: str, version: int) -> None:
        if version in self.refused:
            raise NotFoundError(f"model {show(name)} version {version} was refused by the gate", "version_refused")

    def with_live(self, version: int, reason: str, forced: bool = False) -> Self:
        """Make a version live. A forced one becomes the one to beat, or all later ones would be refused as it was."""
        previous = [earlier for earlier in reversed(self.candidates) if earlier != version]
        best = self.best
        if forced:
            best = version
        return self._after(
            "live", version, reason, forced, live=version, previous=previous, best=best, canary=None, shadow=None
        )

    def with_passed_again(self, version: int, action: Action, reason: str) -> Self:
        """Record that a job came back to a version that has passed, which stays where it is."""
        return self._after(action, version, reason)

    def with_best(self, version: int | None) -> Self:
        return self.model_copy(update={"best": version})

    def with_canary_or_shadow(self, version: int, percent: float | None, reason: str, forced: bool = False) -> Self:
        """Make a version a canary of that share or, with none, a shadow. It replaces any other canary or shadow."""
        if percent is None:
            return self._after("shadow", version, reason, forced, canary=None, shadow=version)
        canary = Canary(version=version, percent=percent)
        return self._after("canary", version, f"{percent:g}%: {reason}", forced, canary=canary, shadow=None)

    def with_held(self, version: int, reason: str) -> Self:
        return self._after("held", version, reason)

    def with_refused(self, version: int, reason: str) -> Self:
        changes: dict[str, Any] = {
            "previous": [earlier for earlier in self.previous if earlier != version],
            "refused": sorted({*self.refused, version}),
        }
        if version == self.canary_or_shadow:
            changes |= {"canary": None, "shadow": None}
        return self._after("refused", version, reason, **changes)

    def without_canary_or_shadow(self, action: Action, reason: str) -> Self:
        if self.canary_or_shadow is None:
            return self
        return self._after(action, self.canary_or_shadow, reason, canary=None, shadow=None)

    def rolled_back(self, to: int, action: Action, reason: str) -> Self:
        """Return to a version in `previous`. Those after it leave that list, so that no rollback returns to them."""
        previous = self.previous[: self.previous.index(to)]
        best = self.best if self.best in (*previous, to) else None
        left = self._after(action, self.candidates[0], reason)
        return left._after("live", to, "rollback", live=to, previous=previous, best=best)

    def without(self, version: int) -> Self:
        return self._after("pruned", version, "", previous=[earlier for earlier in self.previous if earlier != version])

    def _after(self, action: Action, version: int, reason: str, forced: bool = False, **changes: Any) -> Self:
        event = Event(time=now(), action=action, version=version, reason=reason, forced=forced or None)
        refused = [other for other in self.refused if other != version]
        return self.model_copy(update={"refused": refused, "history": [*self.history, event][-_MAX_EVENTS:]} | changes)


class StoreRecord(Record):
    default: str
    settled: bool = Field(False, description="Whether `default` stands even with no such model in the store.")
    successor: str | None = Field(None, description="The user's first model, which takes over once it is live.")
