"""Opens a version's folder as a Model, or says why it must not be served."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from denserve_serving.errors import DenserveError, LoadError, NotFoundError, show, show_all
from denserve_serving.inference.cells import category_key
from denserve_serving.inference.model import Model
from denserve_serving.inference.placement import place
from denserve_serving.runtime.device import Device
from denserve_serving.runtime.session import Session
from denserve_serving.store.layout import GRAPH, MANIFEST, Store
from denserve_serving.store.live import live_candidates
from denserve_serving.store.manifest import Label, Manifest

logger = logging.getLogger("denserve")

# A key in the ONNX metadata of a graph that takes more than raw numbers. Its value says why.
NEEDS_MANIFEST = "denserve.needs_manifest"


def checksum(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()


def load_version(store: Store, name: str, version: int, device: Device) -> Model:
    key = store.graph_key(name, version)
    try:
        graph = store.files.read(key)
    except OSError as error:
        raise LoadError(f"{key.split('/', 2)[2]} cannot be read: {error.strerror}") from None
    copy = cache(partial(store.files.local_copy, key.rpartition("/")[0]))
    return load_graph(name, version, graph, store.manifest(name, version), device, lambda: copy().path)


def load_graph(
    name: str,
    version: int,
    graph: bytes,
    manifest: Manifest | None,
    device: Device,
    folder: Callable[[], Path] | None = None,
) -> Model:
    if manifest is not None and manifest.checksum != checksum(graph):
        raise LoadError(f"{GRAPH} does not match the checksum in its manifest: it is cut short or was changed")
    if manifest is not None and manifest.training is not None:
        session = Session(graph, device.threads)
    else:
        # Imported here: a store of trained models never pays for protobuf.
        from denserve_serving.runtime.foreign import open_foreign

        foreign = open_foreign(graph, folder, device.threads)
        session = foreign.session
        if manifest is None and NEEDS_MANIFEST in session.metadata:
            raise LoadError(f"the graph needs its {MANIFEST}, which is missing: {session.metadata[NEEDS_MANIFEST]}")
        if manifest is None:
            manifest = foreign.describe()
        elif manifest.format == 1:
            _warn_of_swapped_classes(name, version, manifest.classes or [], foreign.graph.class_labels() or [])
    model = place(Model(name, version, manifest, session), device)
    _check_samples(model)
    return model


def load_live(store: Store, name: str, device: Device) -> Model:
    """Load the version that a service would answer with. If none loads, raise for the one that should have."""
    store.require(name)
    failures = []
    for version in live_candidates(store, name, store.deployment(name)):
        try:
            model = load_version(store, name, version, device)
        except LoadError as error:
            failures.append(f"model {show(name)} version {version} does not load: {error}")
            continue
        if failures:
            logger.warning("%s. Version %d is used in its place", failures[0], version)
        return model
    if failures:
        raise LoadError(failures[0])
    raise NotFoundError(f"model {show(name)} has no live version", "no_live_version")


def load_named(store: Store, name: str, version: int | None, device: Device) -> Model:
    if version is None:
        return load_live(store, name, device)
    store.require(name, version)
    if deployment := store.deployment(name):
        deployment.check_answers(name, version)
    return load_version(store, name, version, device)


def _warn_of_swapped_classes(name: str, version: int, classes: list[Label], graph_labels: list[Label]) -> None:
    """Log a version whose class names went by position, as all did in format 1, against the graph's own order."""
    ours = [category_key(label) for label in classes]
    theirs = [category_key(label) for label in graph_labels]
    if ours != theirs and sorted(ours) == sorted(theirs):
        logger.warning(
            "model %s version %d answers %s where its graph says %s: import it again",
            show(name),
            version,
            show_all(classes),
            show_all(graph_labels),
        )


def _check_samples(model: Model) -> None:
    samples = model.manifest.samples
    if samples is None:
        return
    try:
        values = model.answer(samples.rows).values
        distance = np.abs(values.reshape(np.shape(samples.values)) - samples.values).max()
    except (DenserveError, ValueError) as error:
        raise LoadError(f"the sample rows recorded at export fail: {error}") from None
    if not distance <= samples.tolerance:  # NaN fails too.
        raise LoadError(f"its answers on {model.placement.device} are {distance:.2g} from those recorded at export")
