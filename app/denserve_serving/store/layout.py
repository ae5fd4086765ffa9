"""Where things are in a store, and how to read them. Nothing here writes."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from denserve_serving.errors import InputError, LoadError, NotFoundError, show, show_all
from denserve_serving.store.deployment import Deployment
from denserve_serving.store.manifest import Manifest

GRAPH = "model.onnx"
MANIFEST = "manifest.json"
REPORT = "report.html"
KERAS = "model.keras"
HELD_OUT = "held-out"
DEPLOYMENT = "deployment.json"
STORE_RECORD = "store.json"
DEFAULT_FOLDER = Path("models")
MAX_NAME_LENGTH = 100

_NAME = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{MAX_NAME_LENGTH - 1}}}")
_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")


def check_name(name: str) -> str:
    """Refuse a name that is not one folder inside the store, or that needs quoting in a URL or a shell."""
    if not _NAME.fullmatch(name) or name == STORE_RECORD:
        raise InputError(
            f"{show(name)} cannot name a model: use up to {MAX_NAME_LENGTH} letters, digits, '_', '-' and '.', "
            "and do not start with '-' or '.'"
        )
    return name


def held_out_file(fold: int, file: str) -> str:
    """Return where, in a version's folder, the network of one fold keeps its GRAPH or KERAS file."""
    return f"{HELD_OUT}/{fold}/{file}"


def parse_version(text: str) -> int | None:
    return int(text) if _VERSION.fullmatch(text) else None


def _folders(path: Path, pattern: re.Pattern[str]) -> list[str]:
    with os.scandir(path) as entries:
        return sorted(entry.name for entry in entries if pattern.fullmatch(entry.name) and entry.is_dir())


@dataclass(frozen=True)
class Store:
    root: Path
    packaged: bool = False

    @classmethod
    def for_reading(cls, named: Path | None) -> "Store":
        """Open the named store, which must exist; or ./models; or the examples that were installed with denserve."""
        if named is not None:
            if not named.is_dir():
                raise InputError(f"the model store {named} does not exist, or is not a folder")
            return cls(named.absolute())
        examples = find_spec("denserve_examples")
        if DEFAULT_FOLDER.is_dir() or examples is None:
            return cls.for_reading(DEFAULT_FOLDER)
        return cls(Path(next(iter(examples.submodule_search_locations or ()))), packaged=True)

    def names(self) -> list[str]:
        return _folders(self.root, _NAME)

    def folder(self, name: str, version: int | None = None) -> Path:
        model = self.root / check_name(name)
        if version is None:
            return model
        return model / str(version)

    def versions(self, name: str) -> list[int]:
        try:
            return sorted(map(int, _folders(self.folder(name), _VERSION)))
        except FileNotFoundError:
            return []

    def bare_versions(self, name: str) -> list[int]:
        """List the folders with no manifest, highest first: the candidates for live where there is no record."""
        return [v for v in reversed(self.versions(name)) if not os.path.lexists(self.folder(name, v) / MANIFEST)]

    def has_remains(self, name: str) -> bool:
        """Say whether a model's folder holds its record, or a graph in a folder of any name."""
        folder = self.folder(name)
        return (folder / DEPLOYMENT).exists() or any(folder.glob(f"*/{GRAPH}"))

    def require(self, name: str, version: int | None = None) -> None:
        """Raise unless the store has this model, and this version of it."""
        versions = self.versions(name)
        if not versions:
            names = []
            if self.root.is_dir():
                names = self.names()
            raise no_such_model(name, [other for other in names if self.versions(other)])
        if version is not None and version not in versions:
            raise no_such_version(name, version, versions)

    def manifest(self, name: str, version: int) -> Manifest | None:
        return Manifest.read(self.folder(name, version) / MANIFEST)

    def deployment(self, name: str) -> Deployment | None:
        return Deployment.read(self.folder(name) / DEPLOYMENT)

    def implied_default(self, names: list[str]) -> str | None:
        """Pick a default from live models' `names`: the only one, or `coffee` among nothing but examples."""
        if len(names) == 1:
            return names[0]
        if "coffee" in names and all(map(self.is_example, names)):
            return "coffee"
        return None

    def live_names(self) -> list[str]:
        """List the models that have a live version, or may have: a record that cannot be read counts."""

        def has_live(name: str) -> bool:
            try:
                deployment = self.deployment(name)
            except LoadError:
                return True
            return deployment is None or deployment.live is not None

        return [name for name in self.names() if self.versions(name) and has_live(name)]

    def is_example(self, name: str) -> bool:
        try:
            manifest = self.manifest(name, 1)
        except LoadError:
            return False
        return bool(manifest and manifest.example)


def no_such_model(name: str, names: list[str]) -> NotFoundError:
    return NotFoundError(f"no model is named {show(name)}; the store has {show_all(names) or 'none'}", "no_such_model")


def no_such_version(name: str, version: int | str, versions: list[int]) -> NotFoundError:
    known = show_all(reversed(versions))
    return NotFoundError(f"model {show(name)} has no version {show(version)}; it has {known}", "no_such_version")
