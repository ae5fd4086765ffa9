"""Finds the store that a caller means: the one named, that of DENSERVE_MODELS, or ./models."""

import os
from pathlib import Path

from denserve_serving.errors import InputError
from denserve_serving.store.files import is_url
from denserve_serving.store.layout import DEFAULT_FOLDER, Store

Folder = str | os.PathLike[str] | None


def store_to_write(models: Folder) -> Store:
    return Store(_named(models) or DEFAULT_FOLDER)


def store_to_read(models: Folder) -> Store:
    """Where no store is named and there is no ./models, this is the packaged examples."""
    return Store.for_reading(_named(models))


def local_path(location: str | os.PathLike[str], what: str) -> Path:
    if is_url(location):
        raise InputError(f"{what} must be on this machine, and cannot be in a bucket")
    return Path(location)


def _named(models: Folder) -> str | None:
    return os.fspath(models or os.environ.get("DENSERVE_MODELS", "")) or None
