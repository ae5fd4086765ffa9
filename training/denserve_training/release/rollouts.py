"""Moves traffic between the versions in a store: promote, roll back, prune."""

from collections.abc import Iterable

from denserve_serving.errors import InputError, LoadError, RefusedError, show
from denserve_serving.inference.loading import load_version
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.store.compatibility import changes
from denserve_serving.store.deployment import Action, Deployment
from denserve_serving.store.layout import Store
from denserve_serving.store.live import live_candidates
from denserve_serving.store.writer import editing
from denserve_training.release.verdict import Verdict


def first_loadable(store: Store, name: str, versions: Iterable[int]) -> Model | None:
    """Load the first of these versions that loads."""
    for version in versions:
        try:
            return load_version(store, name, version, Device())
        except LoadError:
            continue
    return None


def current_deployment(store: Store, name: str) -> Deployment:
    """Return the record or, for a model of bare files, one that says what the service does with them."""
    if (recorded := store.deployment(name)) is not None:
        return recorded
    live = live_model(store, name)
    if live is None:
        return Deployment(live=None)
    earlier = [version for version in store.bare_versions(name) if version < live.version]
    return Deployment(live=live.version, previous=sorted(earlier))


def live_model(store: Store, name: str) -> Model | None:
    """Load the version that a service would answer with, if there is one."""
    return first_loadable(store, name, live_candidates(store, name, store.deployment(name)))


def promote(
    store: Store,
    name: str,
    version: int,
    percent: float | None,
    shadow: bool,
    force: bool,
    on_outcomes: tuple[int, Verdict] | None = None,
) -> Deployment:
    """Make a version live, or a canary of `percent`, or a shadow. `force` overrules the gate's objections.

    `on_outcomes` is the live version that it was judged against on outcomes, and the verdict.
    """
    store.require(name, version)
    with editing(store) as writer:
        before = current_deployment(store, name)
        try:
            model = load_version(store, name, version, Device())
        except LoadError as error:
            raise InputError(f"version {version} of {show(name)} cannot be served: {error}") from None
        live = first_loadable(store, name, before.candidates)
        objections = []
        if live is not None:
            objections = changes(live.manifest, model.manifest)
        beside = shadow or percent is not None
        if beside and (live is None or version == before.live):
            raise InputError(f"a canary or shadow runs beside another version that is live, and {show(name)} has none")
        if beside and objections:
            raise InputError(f"version {version} cannot run beside the live one: {'; '.join(objections)}")
        if version in before.refused:
            objections.append(_refusal_of(before, version))
        reason = "promoted"
        if on_outcomes is not None and version != before.live:
            champion, verdict = on_outcomes
            reason = f"promoted on outcomes: {verdict.reason}"
            if not verdict.passed:
                objections.append(f"on outcomes, {verdict.reason}")
            elif live is None or live.version != champion:
                objections.append(f"it was judged against version {champion}, which is no longer live")
        if objections and not force:
            raise RefusedError(f"version {version} was not promoted: {'; '.join(objections)}. --force overrules this")
        if objections:
            reason = f"forced, although {'; '.join(objections)}"
        if beside:
            after = before.with_canary_or_shadow(version, percent, reason, bool(objections))
        elif version == before.live and before.canary_or_shadow is None:
            after = before
        else:
            after = before.with_live(version, reason, bool(objections))
        if before.live is None and not model.manifest.example:
            writer.record_live(name, after)
        else:
            writer.record(name, after)
    return after


def rollback(store: Store, name: str, only: int | None = None, reason: str = "by command") -> Deployment:
    """End a canary or shadow, or else return to the version that was live before.

    With `only`, undo that version's rollout, because it was not confirmed, unless another has replaced it.
    """
    ended: Action = "ended"
    rolled_back: Action = "rolled back"
    if only is not None:
        ended = rolled_back = "unconfirmed"
    store.require(name)
    with editing(store) as writer:
        before = current_deployment(store, name)
        if only is not None and only not in (before.live, before.canary_or_shadow):
            return before
        if before.canary_or_shadow is not None and only in (None, before.canary_or_shadow):
            after = before.without_canary_or_shadow(ended, reason)
        elif (target := first_loadable(store, name, before.candidates[1:])) is not None:
            after = before.without_canary_or_shadow("ended", reason).rolled_back(target.version, rolled_back, reason)
        else:
            raise InputError(f"{show(name)} has no earlier live version that loads, so nothing was rolled back")
        writer.record(name, after)
    return after


def prune(store: Store, name: str, keep: int, dry_run: bool) -> list[int]:
    """Remove all but the newest `keep` versions and those that are needed, and return the versions removed."""
    store.require(name)
    with editing(store) as writer:
        deployment = current_deployment(store, name)
        versions = store.versions(name)
        needed = _needed_versions(store, name, deployment)
        needed.update(sorted(versions, reverse=True)[:keep])
        doomed = [version for version in versions if version not in needed]
        if dry_run or not doomed:
            return doomed
        # The folders go first, so that pruning works on a full disk.
        for version in doomed:
            writer.remove_version(name, version)
            deployment = deployment.without(version)
        if store.deployment(name) is not None:
            writer.record(name, deployment)
    return doomed


def _refusal_of(deployment: Deployment, version: int) -> str:
    event = deployment.last_event(version)
    if event is None:
        return "the gate refused it"
    return f"the gate refused it ({event.reason})"


def _needed_versions(store: Store, name: str, deployment: Deployment) -> set[int]:
    """Return the versions in use, the best so far, and the one that a rollback would return to."""
    needed = {deployment.live, deployment.canary_or_shadow, deployment.best}
    needed.add(_lowest_loss(store, name, deployment.candidates))
    fallback = first_loadable(store, name, deployment.candidates[1:])
    if fallback is not None:
        needed.add(fallback.version)
    return {version for version in needed if version is not None}


def _lowest_loss(store: Store, name: str, versions: list[int]) -> int | None:
    """Find the best version by its own held-out score, which covers those promoted by hand since the gate last ran."""
    losses = {}
    for version in versions:
        try:
            manifest = store.manifest(name, version)
        except LoadError:
            continue
        if manifest is None or manifest.training is None:
            continue
        scores = manifest.training.scores
        if (loss := scores.get("log_loss", scores.get("rmse"))) is not None:
            losses[version] = loss
    return min(losses, key=losses.__getitem__, default=None)
