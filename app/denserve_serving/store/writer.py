"""Changes to a store. Each is one step, so a command that is killed leaves a store that opens."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from denserve_serving.errors import BucketError
from denserve_serving.store.default_model import read_record
from denserve_serving.store.deployment import Deployment, StoreRecord
from denserve_serving.store.layout import DEPLOYMENT, MANIFEST, STORE_RECORD, Store, key_of
from denserve_serving.store.manifest import Manifest


@contextmanager
def editing(store: Store, wait: bool = True) -> Iterator[Writer]:
    """Hold the store's lock, which comes free if its holder dies. Every writer waits on it, so be brief.

    Without `wait`, raise BlockingIOError if it is taken.
    """
    with store.files.locked(wait):
        yield Writer(store)


class Writer:
    """Writes to a store. Only `editing` makes one, while it holds the lock."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._files = store.files

    def record(self, name: str, deployment: Deployment) -> None:
        self._files.write(key_of(name, DEPLOYMENT), deployment.to_bytes())

    def add_version(self, name: str, version: int, manifest: Manifest, files: dict[str, bytes]) -> None:
        """Add a version's folder. Record the deployment first, so that the new folder cannot be taken for live."""
        self._files.add_folder(key_of(name, version), files | {MANIFEST: manifest.to_bytes()})

    def set_default(self, name: str) -> None:
        self._files.write(STORE_RECORD, StoreRecord(default=name, settled=True).to_bytes())

    def record_live(self, name: str, deployment: Deployment) -> None:
        """Record a deployment that puts a user's model live, and make that model the default if it is their first.

        A second live model ends the default that a store implies, so that one is written down beforehand. The new model
        is the default only once it is live. Wherever this is cut short, callers who name no model keep theirs.
        """
        record = read_record(self.store)
        if record is not None and record.successor is None:
            self.record(name, deployment)
            return
        current = self.store.implied_default(self.store.live_names())
        if current is not None and not self.store.is_example(current):
            self.set_default(current)
            self.record(name, deployment)
            return
        if record is not None:
            current = record.default
        if current is None:
            self._files.delete(STORE_RECORD)  # Any record here names a model that never went live.
        else:
            self._files.write(STORE_RECORD, StoreRecord(default=current, successor=name).to_bytes())
        self.record(name, deployment)
        with suppress(OSError, BucketError):  # The model is live by now, as the successor or the only model.
            self.set_default(name)

    def remove_version(self, name: str, version: int) -> None:
        self._files.remove_folder(key_of(name, version))
