"""Works out which model answers requests that name none. Nothing here writes."""

from functools import partial

from denserve_serving.errors import LoadError
from denserve_serving.store.deployment import StoreRecord
from denserve_serving.store.layout import STORE_RECORD, Store


def read_record(store: Store, in_use: str | None = None) -> StoreRecord | None:
    """Read store.json as it holds now: None if there is none, or if a first publication that failed left it behind.

    `in_use` is the default of a running service. A record that names it stands, whatever has become of the model.
    """
    record = StoreRecord.fetch(STORE_RECORD, partial(store.files.read, STORE_RECORD))
    if record is None or record.settled:
        return record
    if record.successor is not None and record.successor in store.live_names():
        return StoreRecord(default=record.successor, settled=True)
    if record.default != in_use and _never_went_live(store, record.default):
        return None
    return record


def default_model(store: Store) -> str | None:
    record = read_record(store)
    if record is None:
        return store.implied_default(store.live_names())
    return record.default


def _never_went_live(store: Store, name: str) -> bool:
    """Say whether a record names a model that never arrived. Earlier releases wrote the record before the model."""
    deployment = None
    if name in store.names():
        try:
            deployment = store.deployment(name)
        except LoadError:
            return False
    if deployment is not None and deployment.live is not None:
        return False
    if deployment is not None and not deployment.history:
        return True
    # It may have been removed instead, and then its callers must not be handed to another of the user's models.
    return all(other != name and store.is_example(other) for other in store.live_names())
