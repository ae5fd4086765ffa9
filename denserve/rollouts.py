"""Turns the options for going live into a rollout, and finishes it."""

from denserve.messages import say
from denserve.options import RolloutOptions
from denserve_serving.errors import plural, show_all
from denserve_serving.inference.model import Model
from denserve_serving.store.layout import Store
from denserve_training.release.confirm import check_url, confirm
from denserve_training.release.publishing import Published, Rollout
from denserve_training.release.rollouts import prune

TAKING_TRAFFIC = ("live", "canary", "shadow")


def wanted_rollout(options: RolloutOptions) -> Rollout:
    """Return where the version goes if it passes. A bad address to confirm at is refused now, before any work."""
    if options.confirm is not None:
        check_url(options.confirm)
    if options.canary is not None:
        return Rollout("canary", options.canary)
    if options.shadow:
        return Rollout("shadow")
    if options.no_promote:
        return Rollout("held")
    return Rollout("live")


def finish_rollout(store: Store, model: Model, published: Published, options: RolloutOptions) -> None:
    """Prune, and wait until the service answers with the version, as was asked. Roll back and raise if it does not."""
    if options.prune is not None and (removed := prune(store, model.name, options.prune, dry_run=False)):
        say(f"Pruned {plural(len(removed), 'old version')}: {show_all(removed)}.")
    if options.confirm is not None and published.state in TAKING_TRAFFIC:
        url = check_url(options.confirm)
        confirm(store, model.name, published, model.typical_row(), url, options.confirm_timeout)
