"""accuracy.json: how a model's answers have turned out. `denserve outcomes` writes it, and the service shows it."""

from pydantic import Field

from denserve_serving.store.manifest import Intervals, Scores
from denserve_serving.store.records import Part, Record


class Scored(Part):
    rows: int
    positives: int | None = None
    scores: Scores
    intervals: Intervals = Field(description="Each score's 95% interval.")


class VersionAccuracy(Scored):
    training: Scores = Field(description="Its held-out scores, if it was trained here.")


class Period(Scored):
    start: str = Field(description="The Monday, in UTC, of the week in which these rows were answered.")
    versions: list[int]


class VersionChange(Part):
    time: str
    version: int


class Trial(Part):
    """A canary or shadow beside the live version, on the same labelled rows."""

    version: int
    live: int
    rows: int = 0
    scores: Scores = {}
    live_scores: Scores = {}
    passed: bool = Field(description="Whether the gate would let it go live.")
    reason: str


class Accuracy(Record):
    model: str
    updated: str | None = None
    degraded: bool = Field(False, description="Whether recent rows are worse than training promised, beyond luck.")
    reason: str = "`denserve outcomes` has not been run"
    outcomes: int = 0
    unmatched: int = Field(0, description="Outcomes that match no logged prediction.")
    repeats: int = Field(0, description="Outcomes of a prediction that has an earlier one. They are not scored.")
    recent: Scored | None = Field(None, description="The rows that `degraded` rests on.")
    versions: dict[str, VersionAccuracy] = {}
    periods: list[Period] = []
    changes: list[VersionChange] = Field([], description="When each version went live.")
    trial: Trial | None = None
