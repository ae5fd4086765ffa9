"""The one rule for which version of a model is live: the first of `live_candidates` that loads."""

from collections.abc import Iterator
from itertools import chain

from denserve_serving.store.deployment import Deployment
from denserve_serving.store.layout import Store


def live_candidates(store: Store, name: str, deployment: Deployment | None, loaded: int | None = None) -> Iterator[int]:
    """Yield the version that should be live, and then those that may stand in for it.

    That is the recorded version, then those that were live before it. With no record, it is the bare folders from the
    highest down. `loaded` is a version that a running service holds: it is a better stand-in than any on disk that
    the record lists, and the last resort among bare folders.
    """
    in_memory = [] if loaded is None else [loaded]
    if deployment is None:
        return chain(store.bare_versions(name), in_memory)  # Each folder is looked into only when its turn comes.
    if deployment.live is None:
        return iter(())
    return iter(dict.fromkeys([deployment.live, *in_memory, *deployment.candidates]))


def intended_live(store: Store, name: str, deployment: Deployment | None) -> int | None:
    """Return the version that is live unless it fails to load."""
    return next(live_candidates(store, name, deployment), None)
