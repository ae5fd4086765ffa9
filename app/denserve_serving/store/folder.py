"""A store's files in a folder. Each change is one rename."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from denserve_serving.store.files import Entries, LocalCopy
from denserve_serving.store.records import share, sync_folder, write_whole

# Users stage bare versions in the store too, so only a name that denserve generated may be swept away.
_STAGING_PREFIX = ".staging-denserve-"
_STAGING_NAME = re.compile(re.escape(_STAGING_PREFIX) + "[0-9a-f]{32}")


class FolderFiles:
    is_remote = False

    def __init__(self, root: Path) -> None:
        self._root = root

    def show(self, key: str) -> str:
        return str(self._root / key)

    def entries(self, key: str) -> Entries:
        found = Entries([], [])
        with os.scandir(self._root / key) as entries:
            for entry in entries:
                (found.folders if entry.is_dir() else found.files).append(entry.name)
        return found

    def exists(self, key: str) -> bool:
        return os.path.lexists(self._root / key)

    def is_folder(self, key: str) -> bool:
        return os.path.isdir(self._root / key)  # noqa: PTH112 (It raises for no cause.)

    def stamp(self, key: str) -> Hashable | None:
        try:
            # Opening a file makes a network volume look again.
            descriptor = os.open(self._root / key, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def read(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def files_under(self, key: str) -> list[str]:
        folder = self._root / key
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]

    def folders_with(self, key: str, file: str) -> set[str]:
        return {path.parent.name for path in (self._root / key).glob(f"*/{file}")}

    def local_copy(self, key: str) -> LocalCopy:
        return LocalCopy(self._root / key, self.show(key))

    def scanning(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def locked(self, wait: bool) -> Iterator[None]:
        """The kernel frees the lock if its holder dies."""
        operation = fcntl.LOCK_EX
        if not wait:
            operation |= fcntl.LOCK_NB
        _make_folder(self._root)
        # A lock over NFS needs a descriptor open for writing.
        descriptor = os.open(self._root / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with suppress(PermissionError):  # Another user made it.
                os.fchmod(descriptor, 0o666)
            fcntl.flock(descriptor, operation)
            for path in self._root.iterdir():
                if _STAGING_NAME.fullmatch(path.name):
                    with suppress(OSError):
                        _remove(path)
            yield
        finally:
            os.close(descriptor)

    def write(self, key: str, data: bytes) -> None:
        _write_under(self._root, key, data)

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def add_folder(self, key: str, files: dict[str, bytes]) -> None:
        staged = self._staging_path()
        try:
            for file, data in files.items():
                _write_under(staged, file, data)
            staged.rename(self._root / key)
        except BaseException:
            shutil.rmtree(staged, ignore_errors=True)
            raise
        sync_folder((self._root / key).parent)

    def remove_folder(self, key: str) -> None:
        _remove((self._root / key).rename(self._staging_path()))

    def _staging_path(self) -> Path:
        return self._root / f"{_STAGING_PREFIX}{uuid.uuid4().hex}"


def _write_under(folder: Path, key: str, data: bytes) -> None:
    for parent in reversed(Path(key).parents):
        _make_folder(folder / parent)
    write_whole(folder / key, data)


def _remove(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    else:
        shutil.rmtree(path)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        share(path, 0o755)
