"""Fits a version's networks: one for each fold, to be judged, and then one on every row, to be served."""

from collections.abc import Callable

from denserve_serving.errors import InputError, show
from denserve_training.data.dataset import Dataset
from denserve_training.fitting.checkpoint import CheckpointFile, Checkpoints
from denserve_training.fitting.ensemble.fitter import fit_ensembles
from denserve_training.fitting.fit import Fit
from denserve_training.fitting.listed.fitter import fit_listed
from denserve_training.fitting.warm_start import SourceVersion
from denserve_training.spec import Spec

# The default network has an optimizer and penalties of its own, and does not stop early.
_SETTINGS_FOR_LAYERS = {"optimizer", "dropout", "patience"}


def fit_networks(
    data: Dataset,
    spec: Spec,
    warm_start: SourceVersion | None,
    checkpoint_file: CheckpointFile | None,
    say: Callable[[str], None],
) -> Fit:
    if spec.loss not in (None, "squared") and len(negative := data.order[data.labels < 0]):
        raise InputError(f"row {negative.min() + 1}: the target is negative, which the {spec.loss} loss cannot fit")
    source_checksum = None if warm_start is None else warm_start.manifest.checksum
    inputs = [data.data_hash, data.rule.model_dump(), data.classes, spec.given(), source_checksum]
    checkpoints = Checkpoints(checkpoint_file, [*inputs, [feature.model_dump() for feature in data.features]])

    if warm_start is not None and warm_start.is_ensemble:
        if spec.layers is not None:
            raise InputError(f"no layer of {warm_start.label} fits: it is the default network, so list no layers")
        return fit_ensembles(data, spec, warm_start, checkpoints, say)
    if warm_start is not None or spec.layers is not None:
        return fit_listed(data, spec, warm_start, checkpoints, say)
    if given := sorted(_SETTINGS_FOR_LAYERS.intersection(spec.given())):
        say(
            f"The spec sets {show(given[0])}, so it gets plain layers of 128 and 64 units, and not the default network."
        )
        return fit_listed(data, spec, None, checkpoints, say)
    return fit_ensembles(data, spec, None, checkpoints, say)
