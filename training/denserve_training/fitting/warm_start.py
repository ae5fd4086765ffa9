"""Starting from a published version."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.loading import load_live
from denserve_serving.runtime.device import Device
from denserve_serving.store.files import LocalCopy
from denserve_serving.store.layout import KERAS, Store, held_out_file, key_of, parse_version
from denserve_serving.store.manifest import Holdout, Manifest, RegressionLoss, Training
from denserve_training.data.holdout import has_same_clock, has_same_id
from denserve_training.data.table import Table, describe_target

# The default network keeps all that it needs in its Keras file, and records only this as its preparation.
ENSEMBLE = {"network": "ensemble"}


class SavedNetwork(NamedTuple):
    keras_file: Path
    preparation: dict[str, Any]


@dataclass(frozen=True)
class SourceVersion:
    """A trained version that another starts from, or is read like."""

    label: str
    manifest: Manifest
    training: Training
    copy: LocalCopy  # Of its folder.

    @property
    def served(self) -> SavedNetwork:
        return SavedNetwork(self.copy.path / KERAS, self.training.preparation)

    @property
    def is_ensemble(self) -> bool:
        return self.training.preparation == ENSEMBLE

    @property
    def loss(self) -> RegressionLoss | None:
        if self.manifest.task != "regression":
            return None
        return self.training.loss or "squared"

    def blind_to(self, rule: Holdout, say: Callable[[str], None]) -> list[SavedNetwork]:
        """Return, for each of a rule's folds, a network that has not learned from its held-out rows; or else none."""
        own = self.training.holdout
        is_same_split = own.rule == rule.rule and has_same_id(own, rule) and has_same_clock(own, rule)
        if not is_same_split or (own.time and rule.time and own.time.cutoff > rule.time.cutoff):
            say(f"{self.label} may have learned from the held-out rows, so the network that is judged starts afresh.")
            return []
        networks = [
            SavedNetwork(self.copy.path / held_out_file(fold, KERAS), network.preparation)
            for fold, network in enumerate(self.training.held_out_networks)
        ]
        return networks or [self.served]


def find_source(store: Store, reference: str, option: str = "--init-from") -> SourceVersion:
    """Find a trained version. `reference` is NAME, for its live version, or NAME:VERSION."""
    name, colon, number = reference.partition(":")
    store.require(name)
    version = parse_version(number)
    if not colon:
        version = load_live(store, name, Device()).version
    if version is None:
        raise InputError(f"{option} {show(reference)} names no version: use NAME:VERSION")
    store.require(name, version)
    manifest = store.manifest(name, version)
    if manifest is None or manifest.training is None:
        raise InputError(f"{name} version {version} was not trained by denserve, so {option} cannot use it")
    return SourceVersion(
        f"{name}:{version}", manifest, manifest.training, store.files.local_copy(key_of(name, version))
    )


def check_table_fits(table: Table, source: SourceVersion) -> None:
    """Refuse a table whose features or target are not those of the version to start from."""
    earlier = source.manifest
    kinds = {reading.name: reading.kind for reading in table.features}
    lacking = [feature.name for feature in earlier.features if kinds.get(feature.name) != feature.kind]
    if lacking:
        raise InputError(f"{source.label} takes {show_all(lacking)}, which this table does not give")
    if table.spec.loss not in (None, source.loss):
        raise InputError(f"{source.label} was fitted with the {source.loss} loss, which a warm start keeps")
    has_same_target = table.target.task == earlier.task and table.target.classes == earlier.classes
    if len(table.features) != len(earlier.features) or not has_same_target:
        raise InputError(
            f"{source.label} has other features or another target: it is {earlier.task}, "
            f"with classes {show_all(earlier.classes or ()) or 'none'}, and this is a {describe_target(table.target)}"
        )
