"""A bucket's lock: an object that its holder keeps rewriting, and that another may take once it has stopped changing.

No clocks are compared. A holder that was only paused may still write, so records are written conditionally too.
"""

import random
import threading
import time
import uuid
from contextlib import suppress

from denserve_serving.errors import BucketError
from denserve_serving.store.bucket.objects import ConflictError, Objects, Tag

LEASE_SECONDS = 10.0
_RENEWALS = 5  # In that time.
_MAX_PAUSE_SECONDS = 0.2
_KEY = ".lock"
_HELD = b"held "
_FREE = b"free "


class Lease:
    def __init__(self, objects: Objects, wait: bool) -> None:
        """Take the lock. Without `wait`, raise BlockingIOError if it is held."""
        self._objects = objects
        # Each file as this holder first read it, with None for one that was not there.
        self.seen: dict[str, Tag | None] = {}
        self._tag: Tag | None = None
        self._renewed_at = 0.0
        self._take(wait)
        self._require_conditional_writes()
        self._releasing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="denserve-lock", daemon=True)
        self._keeper.start()

    def check(self) -> None:
        """Raise unless the lock is surely still held."""
        if time.monotonic() - self._renewed_at > 0.8 * LEASE_SECONDS:
            raise BucketError("the store's lock could not be kept, so this command stopped: run it again")

    def release(self) -> None:
        self._releasing.set()
        self._keeper.join()
        with suppress(BucketError):  # It runs out by itself.
            self._write(_FREE, self._tag)

    def _take(self, wait: bool) -> None:
        watched = None
        since = time.monotonic()
        while True:
            text = b""
            tag = None
            with suppress(FileNotFoundError):
                text, tag = self._objects.get(_KEY)
            if tag != watched:
                watched = tag
                since = time.monotonic()
            if not text.startswith(_HELD) or time.monotonic() - since > LEASE_SECONDS:
                with suppress(ConflictError):
                    self._write(_HELD, tag)
                    return
            if not wait:
                raise BlockingIOError
            time.sleep(random.uniform(0, _MAX_PAUSE_SECONDS))

    def _require_conditional_writes(self) -> None:
        """Make two writes that must fail: one as if the lock were not there, and one as if it had not changed."""
        stale = self._tag
        self._write(_HELD, stale)
        for expected in (None, stale):
            with suppress(ConflictError):
                self._write(_FREE, expected)
                raise BucketError(
                    "this server ignores conditional writes (If-Match and If-None-Match), so two jobs could lose each "
                    "other's updates. No model was written"
                )

    def _keep(self) -> None:
        while not self._releasing.wait(LEASE_SECONDS / _RENEWALS):
            with suppress(BucketError):  # `check` stops the holder if this goes on.
                self._write(_HELD, self._tag)

    def _write(self, state: bytes, expected: Tag | None) -> None:
        started = time.monotonic()
        self._tag = self._objects.put(_KEY, state + uuid.uuid4().hex.encode(), expected)
        self._renewed_at = started
