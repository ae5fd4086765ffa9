"""Puts a version through the gate and into the store.

`propose` judges it with no lock held. `commit` takes the store's lock, and writes only if the model's record and
versions are still those that were judged against. Otherwise another command came first, and the caller proposes again.
So each version is judged against what is live when it is published, and no command waits for a gate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from denserve_serving.inference.model import Model
from denserve_serving.store.deployment import Action, Deployment
from denserve_serving.store.layout import Store
from denserve_serving.store.snapshot import Snapshot, take_snapshot
from denserve_serving.store.writer import editing
from denserve_training.release.rollouts import current_deployment
from denserve_training.release.verdict import FIRST, Check, Verdict

# It is given a model's record, and the version with the number that it has, or will have.
Judge = Callable[[Deployment, Model], Verdict]


@dataclass(frozen=True)
class Rollout:
    """Where a version goes if it passes."""

    action: Literal["live", "held", "canary", "shadow"] = "live"
    percent: float | None = None

    @property
    def is_trial(self) -> bool:
        return self.action in ("canary", "shadow")


@dataclass(frozen=True)
class Published:
    version: int
    state: Action
    verdict: Verdict
    changed: bool
    live: int | None


@dataclass(frozen=True)
class Proposal:
    """A publication that has been judged, and not yet written."""

    model: Model  # With the version number that it has, or will have.
    published: Published
    snapshot: Snapshot  # It holds only while the store still looks like this.
    before: Deployment
    after: Deployment


def publish(
    store: Store, model: Model, files: dict[str, bytes] | None, judge: Judge | None, rollout: Rollout
) -> Published:
    """Judge a version, and record where it goes. With no `files`, `model` is in the store already."""
    while True:
        proposal = propose(store, model, judge, rollout, is_new=files is not None)
        if commit(store, proposal, files):
            return proposal.published


def propose(store: Store, model: Model, judge: Judge | None, rollout: Rollout, is_new: bool) -> Proposal:
    """Judge a version against the store as it is now. With no `judge`, only a first version goes live."""
    # Taken before anything else is read, so that `commit` sees every change that the judging could have seen.
    snapshot = take_snapshot(store, model.name)
    before = current_deployment(store, model.name)
    if is_new:
        model = Model(model.name, snapshot.next_version, model.manifest, model.session)
    else:
        store.require(model.name, model.version)  # It may have been pruned since it was loaded.
        settled = _settled_state(before, model.version, rollout)
        if settled is not None:
            verdict = Verdict([Check("same", True, f"the same data and spec made version {model.version}")])
            published = Published(model.version, settled, verdict, changed=False, live=before.live)
            after = before
            if before.refusals_in_a_row and settled in ("live", "canary", "shadow"):
                after = before.with_passed_again(model.version, settled, verdict.reason)
            return Proposal(model, published, snapshot, before, after)

    if judge is not None:
        verdict = judge(before, model)
    elif before.live is None:
        verdict = Verdict([FIRST], model.version)
    else:
        verdict = Verdict([Check("rows", True, "it has no scores to compare with the live version's")])
        rollout = Rollout("held")
    state = _state_for(before, verdict, rollout)
    after = _with_state(before, model.version, state, verdict, rollout.percent)
    last = before.last_event(model.version)
    changed = last is None or last.action != state or last.reason != verdict.reason
    return Proposal(model, Published(model.version, state, verdict, changed, after.live), snapshot, before, after)


def commit(store: Store, proposal: Proposal, files: dict[str, bytes] | None) -> bool:
    """Write a proposal, with the `files` of a new version. Return False, and write nothing, if it is out of date."""
    model = proposal.model
    published = proposal.published
    if proposal.after is proposal.before:
        return True
    with editing(store) as writer:
        if take_snapshot(store, model.name) != proposal.snapshot:
            return False
        if files is not None:
            # Recorded first, so that the new folder is never taken for live, nor answers after a refusal.
            if published.verdict.passed:
                writer.record(model.name, proposal.before)
            else:
                writer.record(model.name, proposal.after)
            writer.add_version(model.name, model.version, model.manifest, files)
        if published.state == "live" and published.changed and not model.manifest.example:
            writer.record_live(model.name, proposal.after)
        elif published.changed or published.state != "held":  # A refusal counts again each night.
            writer.record(model.name, proposal.after)
    return True


def _settled_state(deployment: Deployment, version: int, rollout: Rollout) -> Action | None:
    """Say where a version is, if running its job again must leave it there. A person's rollback stands."""
    if version == deployment.live:
        return "live"
    last = deployment.last_event(version)
    if last is not None and last.action in ("rolled back", "ended"):
        return last.action
    if version != deployment.canary_or_shadow or rollout.action == "live":
        return None
    if deployment.canary is not None and rollout.percent == deployment.canary.percent:
        return "canary"
    if deployment.canary is None and rollout.percent is None:
        return "shadow"
    return None


def _state_for(deployment: Deployment, verdict: Verdict, rollout: Rollout) -> Action:
    if not verdict.passed:
        return "refused"
    if verdict.holds and rollout.action == "live":
        return "held"
    if deployment.live is None and rollout.is_trial:  # It has nothing to run beside.
        return "live"
    return rollout.action


def _with_state(before: Deployment, version: int, state: Action, verdict: Verdict, percent: float | None) -> Deployment:
    if state == "refused":
        return before.with_refused(version, verdict.reason)
    if state == "held":
        return before.with_held(version, verdict.reason)
    if state == "live":
        return before.with_live(version, verdict.reason).with_best(verdict.best)
    return before.with_canary_or_shadow(version, percent, verdict.reason)
