"""Reads a dense network that Keras 2 or Keras 3 saved. No code in the file is ever run."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from denserve_serving.errors import InputError, show
from denserve_serving.extras import require_training
from denserve_training.importers.keras_layers import KerasNetwork, layer_entries


class _Header(NamedTuple):
    description: Any
    version: str  # Of the Keras that saved the file.


def read_keras(path: Path) -> KerasNetwork:
    """Read a Keras file: one of Keras 3 with Keras, and one of Keras 2 without it, as their formulas differ."""
    require_training()
    try:
        is_archive = zipfile.is_zipfile(path) and not _starts_as_hdf5(path)
        description, version = _read_header(path, is_archive)
        if version.startswith(("0.", "1.")):
            raise InputError(f"Keras {version} saved it, and only files of Keras 2 and 3 are read")
        entries = layer_entries(description)
        if version.startswith("2.") or (not version and "batch_shape" not in entries[0]["config"]):
            from denserve_training.importers.keras2 import read_keras2

            return read_keras2(path, description, version, is_archive)
        # Keras goes by the extension, and must read the description that was checked.
        if is_archive and path.suffix != ".keras":
            raise InputError(f"its name must end in .keras, not {show(path.suffix)}")
        if not is_archive and path.suffix not in (".h5", ".hdf5"):
            raise InputError(f"its name must end in .h5, not {show(path.suffix)}")
        from denserve_training.importers.keras3 import read_keras3

        return read_keras3(path, description)
    except PermissionError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None
    except OSError, zipfile.BadZipFile, LookupError, TypeError, ValueError, AttributeError, RecursionError:
        raise InputError("it is damaged or cut short, or Keras did not write it: save the model again") from None


def _starts_as_hdf5(path: Path) -> bool:
    """Look at a file's first bytes. Up to Keras 2.12, a file named .keras was HDF5."""
    with path.open("rb") as file:
        return file.read(4) == b"\x89HDF"


def _read_header(path: Path, is_archive: bool) -> _Header:
    if is_archive:
        return _read_archive(path)
    return _read_hdf5(path)


def _read_archive(path: Path) -> _Header:
    with zipfile.ZipFile(path) as archive:
        description = json.loads(archive.read("config.json"))
        version = json.loads(archive.read("metadata.json")).get("keras_version", "")
    return _Header(description, version)


def _read_hdf5(path: Path) -> _Header:
    import h5py

    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise InputError("it holds no model, perhaps only weights: save the whole model with model.save")
        description = json.loads(file.attrs["model_config"])
        version = file.attrs.get("keras_version", "")
    if isinstance(version, bytes):
        version = version.decode()
    return _Header(description, version)
