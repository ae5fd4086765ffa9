"""state.json: what a folder of outcomes remembers from one run to the next."""

from contextlib import suppress
from typing import Self

from pydantic import Field

from denserve_serving.errors import LoadError
from denserve_serving.store.layout import Store
from denserve_serving.store.manifest import Estimate, Label, Manifest, Scores
from denserve_serving.store.outcome_folder import FILE_MODE, OutcomeFolder
from denserve_serving.store.records import Part, Record
from denserve_training.release.gate import promised_skill
from denserve_training.release.rollouts import current_deployment

MAX_OUTCOMES = 2_000_000
_FILE = "state.json"


class Promise(Part):
    """What training said of a version. It is copied here, since the version may be pruned before its outcomes come."""

    classes: list[Label] | None
    was_live: bool
    scores: Scores = {}
    prior: list[float] | None = None
    skill: Estimate | None = None

    @classmethod
    def of(cls, manifest: Manifest, was_live: bool) -> Self:
        promise = cls(classes=manifest.classes, was_live=was_live)
        training = manifest.training
        if training is None or not training.scores:
            return promise
        known = {"scores": training.scores, "prior": training.prior, "skill": promised_skill(training)}
        return promise.model_copy(update=known)


class State(Record):
    max_outcomes: int = MAX_OUTCOMES
    dropped_until: float | None = Field(None, description="Outcomes up to this time were dropped, and stay so.")
    seen_parts: list[str] = Field([], description="The parts of the index that every outcome has met.")
    promises: dict[int, Promise] = {}

    @classmethod
    def load(cls, folder: OutcomeFolder) -> Self:
        return cls.read(folder.root / _FILE) or cls()

    def save(self, folder: OutcomeFolder) -> None:
        self.write(folder.root / _FILE, FILE_MODE)


def promises_of(store: Store, name: str, known: dict[int, Promise]) -> dict[int, Promise]:
    """Add the versions that are in the store to those that are `known`."""
    deployment = current_deployment(store, name)
    were_live = {*deployment.candidates, *(event.version for event in deployment.changes_of_live)}
    were_live |= {version for version, promise in known.items() if promise.was_live}
    promises = dict(known)
    for version in store.versions(name):
        with suppress(LoadError):
            if (manifest := store.manifest(name, version)) is not None:
                promises[version] = Promise.of(manifest, version in were_live)
    return promises
