import csv
from argparse import ArgumentParser, Namespace
from typing import get_args

from denserve.cli.options import FILE_HEADING, add_options, add_store_options, given
from denserve.cli.rollout import ROLLOUT_HEADING, report_rollout
from denserve.options import RolloutOptions, build
from denserve.stores import local_path, store_to_write
from denserve_serving.errors import plural, show, show_all
from denserve_serving.inference.cells import category_key
from denserve_serving.store.manifest import Manifest, Meaning
from denserve_training.network.process_setup import configure_tensorflow_process
from denserve_training.tables.options import FileOptions

_MAX_RENAMED = 12


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .keras, .h5, .onnx or weights .json file")
    parser.add_argument("--name", required=True, help="the model's name in the store")
    parser.add_argument("--features", metavar="A,B,...", help="feature names, in the model's order")
    parser.add_argument(
        "--classes",
        metavar="NO,YES",
        help="class names: the graph's own in any order, or new ones in the output's",
    )
    parser.add_argument("--threshold", type=float, help="for a binary model (default: the graph's label, or 0.5)")
    parser.add_argument("--output-is", dest="meaning", choices=get_args(Meaning), help="default: what the graph shows")
    parser.add_argument(
        "--output", metavar="NAME", help="the ONNX output that answers /predict; otherwise a name for it"
    )
    parser.add_argument("--input-name", metavar="NAME", help="the input's name for a Keras or weights file")
    parser.add_argument("--target", metavar="COLUMN", help="the labels in the --test file")
    add_store_options(parser)
    add_options(parser, RolloutOptions, ROLLOUT_HEADING)
    add_options(parser, FileOptions, FILE_HEADING)


def run(arguments: Namespace) -> int:
    from denserve.frames import to_file
    from denserve.rollouts import finish_rollout, wanted_rollout
    from denserve_training.importers.importing import ImportOptions, publish_import

    configure_tensorflow_process()
    rollout = build(RolloutOptions, given(arguments, RolloutOptions))
    file_options = build(FileOptions, given(arguments, FileOptions))
    options = ImportOptions(
        features=_names(arguments.features),
        classes=_names(arguments.classes),
        threshold=arguments.threshold,
        output=arguments.output,
        meaning=arguments.meaning,
        input_name=arguments.input_name,
    )
    store = store_to_write(arguments.models)
    test = to_file(rollout.test) if rollout.test else None
    imported = publish_import(
        store,
        arguments.name,
        local_path(arguments.file, "the file to import"),
        options,
        wanted_rollout(rollout),
        test,
        arguments.target,
        file_options,
        file_options.missing,
    )
    model = imported.model
    finish_rollout(store, model, imported.published, rollout)
    names = model.encoder.names
    answer = "values that are not known to be probabilities"
    if model.manifest.classes:
        answer = f"classes {show_all(model.manifest.classes)}"
    lines = [f"It takes {plural(len(names), 'feature')} ({show_all(names, 6)}), and answers with {answer}."]
    lines += _about_classes(model.manifest)
    if optional := [feature.name for feature in model.manifest.features if feature.takes_missing]:
        lines.append(f"It takes null as a missing value for {show_all(optional, 6)}.")
    if not model.session.independent:
        lines.append("Its rows may depend on each other, so callers' rows will never share a pass.")
    return report_rollout(arguments, model, imported.published, {"batched": model.session.independent}, lines)


def _about_classes(manifest: Manifest) -> list[str]:
    """Say which of the graph's labels were renamed, whose probability a reply gives, and what decides."""
    lines = []
    classes = manifest.classes or []
    if manifest.graph_labels is not None and manifest.class_columns is None:
        pairs = zip(manifest.graph_labels, classes, strict=True)
        renamed = [f"{show(own)} is {show(new)}" for own, new in pairs if category_key(own) != category_key(new)]
        if len(renamed) > _MAX_RENAMED:
            renamed[_MAX_RENAMED:] = ["and so on"]
        if renamed:
            lines.append(f"The graph's labels are renamed by position: {', '.join(renamed)}.")
    if manifest.task == "binary":
        lines.append(f"Its probability is that of {show(classes[1])}.")
    if manifest.label_output is not None:
        lines.append(f"The graph's own label, {show(manifest.label_output)}, decides.")
    return lines


def _names(text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
