"""A store's files in a bucket. It has no rename, so a marker hides a folder for as long as that is incomplete."""

import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from denserve_serving.store.bucket.lease import Lease
from denserve_serving.store.bucket.objects import Listing, Objects
from denserve_serving.store.files import Entries, LocalCopy

# It sorts after the folder's own keys, so a listing that comes in pages never has the folder without it.
_MARKER = "~incomplete"
_LISTING_THREADS = 16


class _PerThread(threading.local):
    lease: Lease | None = None
    listings: dict[str, Future[Listing]] | None = None  # During a scan.
    listed: frozenset[str] = frozenset()  # The folders that the last scan looked at.


class BucketFiles:
    is_remote = True

    def __init__(self, url: str) -> None:
        self._objects = Objects(url)
        self._own = _PerThread()
        self._listers = ThreadPoolExecutor(_LISTING_THREADS, "denserve-bucket")

    def show(self, key: str) -> str:
        return self._objects.show(key)

    def entries(self, key: str) -> Entries:
        folders, files = self._listing(key)
        whole = [name for name in folders if name + _MARKER not in files]
        return Entries(whole, [name for name in files if not name.endswith(_MARKER)])

    def exists(self, key: str) -> bool:
        return self.stamp(key) is not None or self.is_folder(key)

    def is_folder(self, key: str) -> bool:
        parent, _, name = key.rpartition("/")
        return name in self.entries(parent).folders

    def stamp(self, key: str) -> Hashable | None:
        parent, _, name = key.rpartition("/")
        return self._listing(parent).files.get(name)

    def read(self, key: str) -> bytes:
        tag = None
        try:
            data, tag = self._objects.get(key)
        finally:
            if self._own.lease is not None:
                self._own.lease.seen.setdefault(key, tag)
        return data

    def files_under(self, key: str) -> list[str]:
        return self._objects.files_under(key)

    def folders_with(self, key: str, file: str) -> set[str]:
        return {folder for folder, _, rest in (name.partition("/") for name in self.files_under(key)) if rest == file}

    def local_copy(self, key: str) -> LocalCopy:
        return self._objects.download(key)

    @contextmanager
    def scanning(self) -> Iterator[None]:
        """List, side by side, the folders that the last scan looked at: most likely this one will too."""
        own = self._own
        own.listings = {key: self._listers.submit(self._objects.listing, key) for key in sorted(own.listed)}
        own.listed = frozenset()
        try:
            yield
        finally:
            for listing in own.listings.values():
                listing.cancel()
            own.listings = None

    @contextmanager
    def locked(self, wait: bool) -> Iterator[None]:
        lease = self._own.lease = Lease(self._objects, wait)
        try:
            yield
        finally:
            self._own.lease = None
            lease.release()

    def write(self, key: str, data: bytes) -> None:
        """Write a file, unless it has changed since it was read under this lock."""
        seen = self._lease().seen
        if key not in seen:
            seen[key] = self._objects.tag(key)
        seen[key] = self._objects.put(key, data, seen[key])

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._objects.delete(key)
        if self._own.lease is not None:
            self._own.lease.seen[key] = None

    def add_folder(self, key: str, files: dict[str, bytes]) -> None:
        self._sweep(key.rpartition("/")[0])
        self.write(key + _MARKER, b"")
        for file, data in files.items():
            self._lease()
            self._objects.put(f"{key}/{file}", data, None)
        self._lease()
        self.delete(key + _MARKER)

    def remove_folder(self, key: str) -> None:
        self.write(key + _MARKER, b"")
        self._sweep(key.rpartition("/")[0])

    def _sweep(self, parent: str) -> None:
        """Delete the marked folders, including any that a killed command left."""
        for marker in self._listing(parent).files:
            if marker.endswith(_MARKER):
                folder = f"{parent}/{marker.removesuffix(_MARKER)}"
                for key in [*(f"{folder}/{file}" for file in self.files_under(folder)), folder + _MARKER]:
                    self._lease()
                    self.delete(key)

    def _lease(self) -> Lease:
        """Return the lock, having checked that it is still held."""
        assert self._own.lease is not None
        self._own.lease.check()
        return self._own.lease

    def _listing(self, key: str) -> Listing:
        own = self._own
        if own.listings is None:
            return self._objects.listing(key)
        if key not in own.listings:
            own.listings[key] = self._listers.submit(self._objects.listing, key)
        own.listed |= {key}
        return own.listings[key].result()
