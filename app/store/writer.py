"""Changes to a store. Each is one rename, so a command that is killed leaves a store that opens."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from app.store.deployment import Deployment, StoreRecord
from app.store.layout import DEPLOYMENT, MANIFEST, STORE_RECORD, Store
from app.store.manifest import Manifest
from app.store.records import share, sync_folder, write_whole

_STAGING = ".staging-"


@contextmanager
def editing(store: Store) -> Iterator["Writer"]:
    """Hold the store's lock. The kernel frees it when its holder dies."""
    _make_folder(store.root)
    # A lock over NFS needs a descriptor open for writing.
    descriptor = os.open(store.root / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with suppress(PermissionError):  # Another user made it.
            os.fchmod(descriptor, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for abandoned in store.root.glob(_STAGING + "*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        yield Writer(store)
    finally:
        os.close(descriptor)


class Writer:
    """Made by `editing`, which holds the lock."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def next_version(self, name: str, deployment: Deployment) -> int:
        """A number is never used twice, even after its folder is gone."""
        return 1 + max(
            [0, *self.store.versions(name), *deployment.refused, *(event.version for event in deployment.history)]
        )

    def record(self, name: str, deployment: Deployment) -> None:
        _make_folder(self.store.folder(name))
        deployment.write(self.store.folder(name) / DEPLOYMENT)

    def add_version(self, name: str, version: int, manifest: Manifest, files: dict[str, bytes]) -> None:
        """The caller has recorded the deployment first, so that the new folder cannot be taken for live."""
        with self._staging() as staging:
            folder = staging / "version"
            _make_folder(folder)
            for file, data in files.items():
                _make_folder((folder / file).parent)
                write_whole(folder / file, data)
            manifest.write(folder / MANIFEST)
            folder.rename(self.store.folder(name, version))
        sync_folder(self.store.folder(name))

    def set_default(self, name: str) -> None:
        StoreRecord(default=name).write(self.store.root / STORE_RECORD)

    def settle_default(self, published: str) -> None:
        """Record the default as a user's model is published, so that callers who name none keep their model."""
        if (self.store.root / STORE_RECORD).exists():
            return
        current = self.store.implied_default(self.store.live_names())
        self.set_default(current if current and not self.store.is_example(current) else published)

    def remove_version(self, name: str, version: int) -> None:
        doomed = self.store.folder(name, version).rename(self.store.root / f"{_STAGING}{name}-{version}")
        doomed.unlink() if doomed.is_symlink() else shutil.rmtree(doomed)

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=self.store.root) as folder:
            yield Path(folder)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        share(path, 0o755)
