"""Calls a bucket. Its errors can quote a signed request, so none of their text is passed on but the code."""

import errno
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from denserve_serving.errors import BucketError, DenserveError, InputError
from denserve_serving.extras import install_hint
from denserve_serving.store.files import LocalCopy

try:
    import obstore
    from obstore import exceptions
except ImportError:
    raise DenserveError(f"a bucket needs obstore, which is not installed: {install_hint('s3')}") from None

_URL = re.compile(r"((?:s3|gs|az)://[A-Za-z0-9._-]+)(?:/([^?#]*))?")
_CODE = re.compile(r"<Code>([A-Za-z]{1,40})</Code>")
_STATUS = re.compile(r"status code: (\d{3})")
_RETRIES: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=4)}
_ASKING_SECONDS = 5
_TRANSFER_SECONDS = 600
_SMALL_BYTES = 1 << 20


class Tag(NamedTuple):
    """Names one state of an object."""

    e_tag: str | None
    version: str | None


class Listing(NamedTuple):
    folders: set[str]
    files: dict[str, Tag]


class ConflictError(BucketError):
    """A conditional write found the object in another state."""


class _NoAnswerError(BucketError):
    def __init__(self) -> None:
        super().__init__("the bucket does not answer, or its endpoint or credentials are not set")


class Objects:
    def __init__(self, url: str) -> None:
        found = _URL.fullmatch(url)
        if found is None:  # It is not repeated, since it may hold a password.
            raise InputError("a bucket's URL is s3://, gs:// or az://, then BUCKET/PREFIX, with no credentials in it")
        self._url = url.rstrip("/")
        with self._explained(""):
            self._quick = _connect(found[1], _ASKING_SECONDS)
            self._patient = _connect(found[1], _TRANSFER_SECONDS)
        self._prefix = (found[2] or "").strip("/")

    def get(self, key: str) -> tuple[bytes, Tag]:
        client = self._quick if key.endswith((".json", ".lock")) else self._patient
        with self._explained(key):
            result = client.get(self._path(key))
            tag = _tag_of(result.meta)
            return bytes(result.bytes()), tag

    def tag(self, key: str) -> Tag | None:
        with suppress(FileNotFoundError), self._explained(key):
            return _tag_of(self._quick.head(self._path(key)))
        return None

    def put(self, key: str, data: bytes, expected: Tag | None) -> Tag:
        """Write an object if it is as `expected`, which is None for one that is not there.

        obstore does not repeat a conditional write whose reply was lost, as when MinIO hangs up after a conflict.
        """
        try:
            for _ in range(_RETRIES["max_retries"]):
                with suppress(_NoAnswerError):
                    return self._put_once(key, data, expected)
            return self._put_once(key, data, expected)
        except ConflictError:
            with suppress(FileNotFoundError):
                found, tag = self.get(key)
                if found == data:  # An earlier try got through.
                    return tag
            raise

    def delete(self, key: str) -> None:
        with self._explained(key):
            self._quick.delete(self._path(key))

    def listing(self, key: str) -> Listing:
        """List one level, through all of its pages."""
        with self._explained(key):
            result = self._quick.list_with_delimiter(self._path(key))
        folders = {PurePosixPath(path).name for path in result["common_prefixes"]}
        return Listing(folders, {name: _tag_of(meta) for name, meta in self._within(key, result["objects"])})

    def files_under(self, key: str) -> list[str]:
        with self._explained(key):
            return [name for name, _ in self._within(key, self._quick.list(self._path(key)).collect())]

    def download(self, key: str) -> LocalCopy:
        """Copy an object, or else all those under a prefix, to a temporary folder."""
        if self._path(key):
            with suppress(FileNotFoundError):
                copy = self._new_copy(key)
                self._save(key, copy.path)
                return copy
        copy = self._new_copy(key)
        names = self.files_under(key)
        if not names:
            raise _not_found(copy.source)
        for name in names:
            self._save(f"{key}/{name}", copy.path / name)
        return copy

    def show(self, key: str) -> str:
        return f"{self._url}/{key}".rstrip("/")

    def _put_once(self, key: str, data: bytes, expected: Tag | None) -> Tag:
        client = self._quick if len(data) <= _SMALL_BYTES else self._patient
        mode: str | dict[str, str] = "create"
        if expected is not None:
            mode = {name: value for name, value in expected._asdict().items() if value is not None}
        try:
            with self._explained(key):
                return _tag_of(client.put(self._path(key), data, mode=mode))
        except FileNotFoundError:
            raise _conflict(key) from None

    def _new_copy(self, key: str) -> LocalCopy:
        folder = Path(tempfile.mkdtemp(prefix="denserve-"))
        copy = LocalCopy(folder / (PurePosixPath(self._path(key)).name or "bucket"), self.show(key))
        weakref.finalize(copy, shutil.rmtree, folder, ignore_errors=True)
        return copy

    def _save(self, key: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file, self._explained(key):
            for chunk in self._patient.get(self._path(key)):
                file.write(chunk)

    def _path(self, key: str) -> str:
        return f"{self._prefix}/{key.strip('/')}".strip("/")

    def _within(self, key: str, objects: Any) -> Iterator[tuple[str, Any]]:
        """Name objects within a prefix. Some tools mark a folder with an empty object of its own name."""
        prefix = f"{self._path(key)}/".lstrip("/")
        return ((meta["path"].removeprefix(prefix), meta) for meta in objects if meta["path"].startswith(prefix))

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        try:
            yield
        except exceptions.AlreadyExistsError, exceptions.PreconditionError:
            raise _conflict(key) from None
        except (exceptions.BaseError, FileNotFoundError, NotImplementedError, ValueError) as error:
            code = _CODE.search(str(error)) or _STATUS.search(str(error))
            is_missing = isinstance(error, FileNotFoundError | exceptions.NotFoundError)
            if is_missing and (code is None or code[1] != "NoSuchBucket"):
                raise _not_found(self.show(key)) from None
            if code is None:
                raise _NoAnswerError from None
            raise BucketError(f"the bucket answers {code[1]}") from None


def _connect(url: str, timeout_seconds: int) -> Any:
    options: Any = {
        "timeout": timedelta(seconds=timeout_seconds),
        "connect_timeout": timedelta(seconds=_ASKING_SECONDS),
    }
    # Whoever names an endpoint with http:// means it.
    if any(os.environ.get(name, "").startswith("http://") for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT")):
        options["allow_http"] = True
    return obstore.store.from_url(url, client_options=options, retry_config=_RETRIES)


def _tag_of(meta: Any) -> Tag:
    return Tag(meta["e_tag"], meta["version"])


def _not_found(url: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)


def _conflict(key: str) -> ConflictError:
    return ConflictError(f"another command changed {key} meanwhile, so it was not written: run this again")
