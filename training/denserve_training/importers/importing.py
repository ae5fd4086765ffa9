"""Makes a version from a model that was trained elsewhere, and publishes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import DenserveError, InputError, plural, show_all
from denserve_serving.inference.cells import category_key, normalize_text
from denserve_serving.inference.loading import NEEDS_MANIFEST, load_graph
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.runtime.foreign import open_foreign
from denserve_serving.runtime.graph import Graph
from denserve_serving.runtime.session import Array
from denserve_serving.store.layout import GRAPH, Store, check_name
from denserve_serving.store.manifest import Feature, Label, Manifest, Meaning, Samples
from denserve_training.importers.class_names import as_labels, match_columns
from denserve_training.importers.keras_import import read_keras
from denserve_training.importers.keras_layers import KerasNetwork
from denserve_training.importers.weights_file import read_weights
from denserve_training.network.export import check_export, export_layers, record_samples
from denserve_training.network.layers import Scale
from denserve_training.release.evaluation_set import EvaluationData, TestTable
from denserve_training.release.judging import judge
from denserve_training.release.manifests import build_manifest
from denserve_training.release.publishing import Published, Rollout, publish
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableSource, describe_source

_CHECKED_ROWS = 1000


@dataclass(frozen=True)
class ImportOptions:
    features: list[str] | None = None
    classes: list[str] | None = None
    threshold: float | None = None
    output: str | None = None
    meaning: Meaning | None = None
    input_name: str | None = None


class Imported(NamedTuple):
    model: Model
    graph: bytes  # The ONNX file that it serves from.


class PublishedImport(NamedTuple):
    model: Model  # With its version number in the store.
    published: Published


@dataclass(frozen=True)
class _Converted:
    graph: bytes
    features: list[str] | None = None
    check: Callable[[Model], float] | None = None  # Raises if the graph does not answer as the original does.


def publish_import(
    store: Store,
    name: str,
    path: Path,
    options: ImportOptions,
    rollout: Rollout,
    test: TableSource | None,
    target: str | None,
    file_options: FileOptions,
    missing: list[str] | None,
) -> PublishedImport:
    """Import a file, and put it through the gate. Without a `test` table, only a first version goes live."""
    gate = None
    if test is not None:
        if target is None:
            where = describe_source(test)
            raise InputError(f"--test needs labelled rows: name the column of labels in {where} with --target")
        evaluation = EvaluationData(test=TestTable(test, file_options, target, missing or []))
        gate = partial(judge, store, evaluation, rollout.is_trial)
    model, graph = import_model(path, check_name(name), options)
    published = publish(store, model, {GRAPH: graph}, gate, rollout)
    return PublishedImport(Model(name, published.version, model.manifest, model.session), published)


def import_model(path: Path, name: str, options: ImportOptions) -> Imported:
    """Convert a file to ONNX, check it, and describe it. Nothing is published."""
    readers = {
        ".onnx": _read_onnx,
        ".json": _read_json,
        ".keras": _read_keras,
        ".h5": _read_keras,
        ".hdf5": _read_keras,
    }
    if not path.is_file() or path.suffix.lower() not in readers:
        raise InputError(f"cannot import {path}: expected a .keras, .h5, .onnx or .json file that exists")
    try:
        return _load(readers[path.suffix.lower()](path, options), name, options)
    except DenserveError as error:
        if str(path) in str(error):
            raise InputError(str(error)) from None
        raise InputError(f"cannot import {path}: {error}") from None


def _load(converted: _Converted, name: str, options: ImportOptions) -> Imported:
    foreign = open_foreign(converted.graph)
    if NEEDS_MANIFEST in foreign.session.metadata:
        raise InputError("it needs the manifest that denserve wrote beside it: copy the version's folder")
    if converted.check is not None:
        converted.check(Model(name, 0, foreign.describe(meaning="values"), foreign.session))
    shown = foreign.describe(options.output, options.meaning)
    if shown.classes is None and (graph_labels := foreign.graph.class_labels()) is not None:
        options = _for_label_only(options, graph_labels)
    draft = Model(name, 0, _describe(shown, options, options.features or converted.features), foreign.session)
    manifest = build_manifest(draft, converted.graph, _samples(draft))
    return Imported(load_graph(name, 0, converted.graph, manifest, Device()), converted.graph)


def _samples(model: Model) -> Samples | None:
    try:
        return record_samples(model, None)
    except InputError:  # A graph from elsewhere may refuse synthetic rows.
        return None


def _read_onnx(path: Path, options: ImportOptions) -> _Converted:
    if options.input_name:
        raise InputError("--input-name is for Keras and weights files: an ONNX file names its own inputs")
    # Weights in other files are taken in, so that the checksum covers them.
    return _Converted(Graph(path.read_bytes(), lambda: path.parent).model.SerializeToString())


def _read_json(path: Path, options: ImportOptions) -> _Converted:
    network = read_weights(path)
    graph = export_layers(network.layers, network.width, options.input_name, options.output)
    return _Converted(graph, network.features)


def _read_keras(path: Path, options: ImportOptions) -> _Converted:
    network = read_keras(path)
    input_name = options.input_name or network.input_name
    graph = export_layers(network.layers, network.row_shape, input_name, options.output or network.output_name)
    if network.predict is None:
        return _Converted(graph)
    return _Converted(graph, check=partial(_check_against_keras, network, network.predict))


def _check_against_keras(network: KerasNetwork, by_keras: Callable[[Array], Array], model: Model) -> float:
    rows = np.random.default_rng(0).normal(size=(_CHECKED_ROWS, model.encoder.width))
    first = network.layers[0]
    if isinstance(first, Scale):  # Rows like those that it was trained on.
        rows = first.subtract + rows / np.where(np.abs(first.multiply) < 1e6, first.multiply + 1e-30, 1e30)
    rows = rows.clip(-1e30, 1e30).astype(np.float32).astype(np.float64)
    scale = 1.0
    if getattr(network.layers[-1], "activation", None) not in ("sigmoid", "softmax"):
        answers = by_keras(rows)
        # float32 cannot agree more closely than its own precision on outputs that lie far from zero.
        scale = max(float(answers.std(axis=0).max()), 0.1 * float(np.abs(answers).max()), 1e-30)
    return check_export(model, rows, by_keras, scale)


def _describe(shown: Manifest, options: ImportOptions, feature_names: list[str] | None) -> Manifest:
    """Say what the graph takes and answers: what it shows, with the user's names and threshold."""
    features = shown.features
    if feature_names is not None:
        features = _rename(features, feature_names)
    if (options.classes is not None or options.threshold is not None) and shown.classes is None:
        raise InputError("its output is not known to be probabilities: say what it is with --output-is, such as logits")

    classes = shown.classes
    class_columns = shown.class_columns
    if options.classes is not None:
        _check_names("class", [category_key(label) for label in options.classes], len(shown.classes or ()))
        classes = as_labels(options.classes)
        class_columns = match_columns(classes, shown.graph_labels)

    threshold = shown.threshold
    label_output = shown.label_output
    if options.threshold is not None:
        if shown.task != "binary" or not 0 <= options.threshold <= 1:
            raise InputError("--threshold is a number from 0 to 1, for a binary model")
        threshold = options.threshold
        label_output = None
    return Manifest(
        task=shown.task,
        features=features,
        classes=classes,
        threshold=threshold,
        output=shown.output,
        label_output=label_output,
        graph_labels=shown.graph_labels,
        class_columns=class_columns,
        meaning=shown.meaning,
    )


def _rename(features: list[Feature], names: list[str]) -> list[Feature]:
    _check_names("feature", [normalize_text(name) for name in names], len(features))
    return [feature.model_copy(update={"name": name}) for feature, name in zip(features, names, strict=True)]


def _for_label_only(options: ImportOptions, graph_labels: list[Label]) -> ImportOptions:
    """Check the options for a classifier that answers with its label and no probabilities, as a plain SVC does."""
    labels = {category_key(label) for label in graph_labels}
    renames = options.classes is not None and {category_key(name) for name in options.classes} != labels
    if renames or options.threshold is not None:
        raise InputError(
            f"it answers with its own labels, {show_all(graph_labels)}, and gives no probabilities, so it takes "
            "no threshold and no other class names. If an output holds logits, name it with --output and --output-is"
        )
    return replace(options, classes=None)


def _check_names(what: str, keys: list[str], count: int) -> None:
    if len(keys) != count or len(set(keys) - {""}) != count:
        raise InputError(f"it needs {plural(count, f'different {what} name')}, got {show_all(keys)}")
