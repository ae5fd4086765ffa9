"""Where things are in a store, and how to read them. Nothing here writes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from denserve_serving.errors import InputError, LoadError, NotFoundError, show, show_all
from denserve_serving.store.deployment import Deployment
from denserve_serving.store.files import Files, is_url
from denserve_serving.store.folder import FolderFiles
from denserve_serving.store.manifest import Manifest

GRAPH = "model.onnx"
MANIFEST = "manifest.json"
REPORT = "report.html"
KERAS = "model.keras"
HELD_OUT = "held-out"
DEPLOYMENT = "deployment.json"
TRITON_CONFIG = "config.pbtxt"
STORE_RECORD = "store.json"
DEFAULT_FOLDER = Path("models")
MAX_NAME_LENGTH = 100

_NAME = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{MAX_NAME_LENGTH - 1}}}")
_FILE_NAME = re.compile(r"""^[^#\n]*\bdefault_model_filename\s*:\s*(["'])([^./"'][^/"']*)\1""", re.MULTILINE)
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


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__pycache__", "lost+found")


def key_of(name: str, *parts: int | str) -> str:
    """Return the key of a model's folder, or of something in it."""
    return "/".join([check_name(name), *map(str, parts)])


class Store:
    def __init__(self, root: Path | str, packaged: bool = False) -> None:
        """`root` is a folder, or a bucket's URL."""
        self.root = root
        self.packaged = packaged
        self.files: Files = FolderFiles(Path(root))
        if is_url(root):
            from denserve_serving.store.bucket.files import BucketFiles  # It needs the s3 extra.

            self.files = BucketFiles(str(root))

    @classmethod
    def for_reading(cls, named: Path | str | None) -> Store:
        """Open the named store, which must exist; or ./models; or the examples that were installed with denserve."""
        if named is None:
            examples = find_spec("denserve_examples")
            if DEFAULT_FOLDER.is_dir() or examples is None:
                return cls.for_reading(DEFAULT_FOLDER)
            return cls(Path(next(iter(examples.submodule_search_locations or ()))), packaged=True)
        if is_url(named):
            store = cls(named)
            store.names()
            return store
        if not Path(named).is_dir():
            raise InputError(f"the model store {named} does not exist, or is not a folder")
        return cls(Path(named).absolute())

    def names(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, self.files.entries("").folders))

    def versions(self, name: str) -> list[int]:
        return sorted(map(int, filter(_VERSION.fullmatch, self._folders_of(name))))

    def other_folders(self, name: str) -> list[str]:
        """List a model's folders that are no versions, such as 01 or v2."""
        others = [each for each in self._folders_of(name) if not _VERSION.fullmatch(each) and not is_hidden(each)]
        return sorted(each.encode(errors="replace").decode() for each in others)

    def bare_versions(self, name: str) -> Iterator[int]:
        """Yield the folders with no manifest, highest first: the candidates for live where there is no record."""
        return (each for each in reversed(self.versions(name)) if not self.files.exists(key_of(name, each, MANIFEST)))

    def graph_key(self, name: str, version: int) -> str:
        """Return where a version's graph is. A bare one may have any of the forms of a Triton repository."""
        if self.files.exists(key_of(name, version, MANIFEST)):
            return key_of(name, version, GRAPH)
        file = GRAPH
        if self.files.exists(key_of(name, TRITON_CONFIG)):
            with suppress(FileNotFoundError):
                found = _FILE_NAME.search(self.read(name, TRITON_CONFIG).decode(errors="replace"))
                file = found[2] if found else GRAPH
        key = key_of(name, version, file)
        return f"{key}/{GRAPH}" if self.files.is_folder(key) else key

    def read(self, name: str, *parts: int | str) -> bytes:
        return self.files.read(key_of(name, *parts))

    def has_remains(self, name: str) -> bool:
        """Say whether a model's folder holds its record, or a graph in a folder of any name."""
        return self.files.exists(key_of(name, DEPLOYMENT)) or bool(self.files.folders_with(name, GRAPH))

    def require(self, name: str, version: int | None = None) -> None:
        """Raise unless the store has this model, and this version of it."""
        versions = self.versions(name)
        if not versions:
            names = []
            with suppress(FileNotFoundError):
                names = self.names()
            raise no_such_model(name, [other for other in names if self.versions(other)])
        if version is not None and version not in versions:
            raise no_such_version(name, version, versions)

    def manifest(self, name: str, version: int) -> Manifest | None:
        return Manifest.fetch(MANIFEST, partial(self.read, name, version, MANIFEST))

    def deployment(self, name: str) -> Deployment | None:
        return Deployment.fetch(DEPLOYMENT, partial(self.read, name, DEPLOYMENT))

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

    def _folders_of(self, name: str) -> list[str]:
        try:
            return self.files.entries(key_of(name)).folders
        except FileNotFoundError:
            return []


def no_such_model(name: str, names: list[str]) -> NotFoundError:
    return NotFoundError(f"no model is named {show(name)}; the store has {show_all(names) or 'none'}", "no_such_model")


def no_such_version(name: str, version: int | str, versions: list[int]) -> NotFoundError:
    known = show_all(reversed(versions))
    return NotFoundError(f"model {show(name)} has no version {show(version)}; it has {known}", "no_such_version")
