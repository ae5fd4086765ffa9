"""Changes to a store. Each is one rename, so a command that is killed leaves a store that opens."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from denserve_serving.store.default_model import read_record
from denserve_serving.store.deployment import Deployment, StoreRecord
from denserve_serving.store.layout import DEPLOYMENT, MANIFEST, STORE_RECORD, Store
from denserve_serving.store.manifest import Manifest
from denserve_serving.store.records import share, sync_folder, write_whole

# Users stage bare versions in the store too, so only a name that denserve generated may be swept away.
_STAGING_PREFIX = ".staging-denserve-"
_STAGING_NAME = re.compile(re.escape(_STAGING_PREFIX) + "[0-9a-f]{32}")


@contextmanager
def editing(store: Store, wait: bool = True) -> Iterator["Writer"]:
    """Hold the store's lock, which the kernel frees if its holder dies. Every writer waits on it, so be brief.

    Without `wait`, raise BlockingIOError if it is taken.
    """
    operation = fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    _make_folder(store.root)
    # A lock over NFS needs a descriptor open for writing.
    descriptor = os.open(store.root / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with suppress(PermissionError):  # Another user made it.
            os.fchmod(descriptor, 0o666)
        fcntl.flock(descriptor, operation)
        for path in store.root.iterdir():
            if _STAGING_NAME.fullmatch(path.name):
                with suppress(OSError):
                    _remove(path)
        yield Writer(store)
    finally:
        os.close(descriptor)


class Writer:
    """Writes to a store. Only `editing` makes one, while it holds the lock."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def record(self, name: str, deployment: Deployment) -> None:
        _make_folder(self.store.folder(name))
        deployment.write(self.store.folder(name) / DEPLOYMENT)

    def add_version(self, name: str, version: int, manifest: Manifest, files: dict[str, bytes]) -> None:
        """Add a version's folder. Record the deployment first, so that the new folder cannot be taken for live."""
        folder = self._staging_path()
        try:
            _make_folder(folder)
            for file, data in files.items():
                for parent in reversed(Path(file).parents):
                    _make_folder(folder / parent)
                write_whole(folder / file, data)
            manifest.write(folder / MANIFEST)
            folder.rename(self.store.folder(name, version))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        sync_folder(self.store.folder(name))

    def set_default(self, name: str) -> None:
        StoreRecord(default=name, settled=True).write(self.store.root / STORE_RECORD)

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
        path = self.store.root / STORE_RECORD
        if record is not None:
            current = record.default
        if current is None:
            path.unlink(missing_ok=True)  # Any record here names a model that never went live.
        else:
            StoreRecord(default=current, successor=name).write(path)
        self.record(name, deployment)
        with suppress(OSError):  # The model is live by now, and has taken over as the successor or the only model.
            self.set_default(name)

    def remove_version(self, name: str, version: int) -> None:
        _remove(self.store.folder(name, version).rename(self._staging_path()))

    def _staging_path(self) -> Path:
        return self.store.root / f"{_STAGING_PREFIX}{uuid.uuid4().hex}"


def _remove(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    else:
        shutil.rmtree(path)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        share(path, 0o755)
