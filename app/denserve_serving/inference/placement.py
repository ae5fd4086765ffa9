"""Gives a model that has loaded on the CPU its place on the GPU: all of its passes, the larger ones, or none."""

import logging

import numpy as np

from denserve_serving.errors import DenserveError, LoadError, show
from denserve_serving.inference.model import PASS_ROWS, Model, Placement
from denserve_serving.inference.samples import synthetic_rows
from denserve_serving.runtime.crossover import find_crossover, time_devices
from denserve_serving.runtime.device import Device
from denserve_serving.runtime.session import Array

logger = logging.getLogger("denserve")

TOLERANCE = 1e-5
_SAMPLE_ROWS = 256
_SAMPLE_VALUES = 20_000
_TIMED_ROWS = [2**power for power in range(PASS_ROWS.bit_length())]
_FAR_INDEX = 10**9


def place(model: Model, device: Device) -> Model:
    """Return the model as it serves on `device`. Only where CUDA is required does a failure on it raise."""
    if device.name == "cpu":
        return model.placed(Placement(device.reason))
    if device.required:
        return on_gpu(model)
    try:
        return model.placed(_share(model))
    except DenserveError as error:
        logger.warning("model %s version %d is served on the CPU: %s", show(model.name), model.version, error)
        return model.placed(Placement(str(error)))


def on_gpu(model: Model) -> Model:
    """Return the model with every pass on the GPU."""
    from denserve_serving.runtime.cuda_session import CudaSession  # It loads the CUDA runtime.

    session = CudaSession(model.session, model.with_calendar(_sample(model)))
    return model.placed(Placement("CUDA was asked for", session, crossover_rows=1, required=True))


def difference(reference: Model, other: Model) -> float:
    """Return how far two placements' outputs are apart at most: absolute for probabilities, and else in deviations."""
    sample = _sample(reference)
    if reference.manifest.samples is not None and reference.session.independent:
        sample = np.concatenate([reference.encoder.encode(reference.manifest.samples.rows, {}), sample])
    counts = [len(sample)]
    if reference.session.independent:
        counts += [1, 7]
    expected = reference.run(sample)
    is_probability = reference.manifest.classes is not None
    distances = [0.0]
    for count in counts:
        found = other.run(sample[:count])
        distances.append(_distance(expected.values, found.values, is_probability))
        if count == len(sample):
            for tensor, ours, theirs in zip(reference.session.outputs, expected.outputs, found.outputs, strict=True):
                if tensor.name == reference.manifest.noise_output:  # It can be nearly the same for every row.
                    distances.append(_distance(np.log(ours), np.log(theirs), is_probability=True))
                elif tensor.name != reference.manifest.output:
                    distances.append(_distance(ours, theirs))
    return max(distances)


def _share(model: Model) -> Placement:
    """Check the GPU against the CPU, and time both."""
    gpu_model = on_gpu(model)
    if _checks_indices(model):
        raise LoadError("it refuses an index that is out of range, and on CUDA it would answer")
    if (distance := difference(model, gpu_model)) > TOLERANCE:
        raise LoadError(f"its answers on CUDA are {distance:.2g} from the CPU's, and {TOLERANCE:g} is allowed")
    sizes = _TIMED_ROWS
    if model.session.fixed_rows is not None and not model.session.independent:
        sizes = [model.session.fixed_rows]
    timings = time_devices(model.run, gpu_model.run, _sample(model), sizes)
    if (crossover := find_crossover(timings)) is None:
        return Placement("the GPU is no quicker than the CPU for this model")
    return Placement(f"the GPU is quicker from {crossover:,} rows a pass", gpu_model.placement.gpu, crossover)


def _sample(model: Model) -> Array:
    """Return synthetic encoded rows, as many as the graph takes in one call."""
    count = max(8, min(_SAMPLE_ROWS, _SAMPLE_VALUES // model.encoder.width))
    if model.session.fixed_rows is not None and not model.session.independent:
        count = model.session.fixed_rows
    return model.encoder.encode(synthetic_rows(model.encoder, count), {})


def _checks_indices(model: Model) -> bool:
    """Whether the graph refuses large values on the CPU, as a Gather does. CUDA's Gather gives zeros for them."""
    if model.manifest.training is not None:
        return False
    rows = _sample(model)
    for index, column in enumerate(model.encoder.columns):
        if column.feature.kind == "integer":
            rows[:, index] = min(_FAR_INDEX, np.iinfo(column.dtype).max)
        elif column.feature.kind == "number":
            rows[:, index] = min(_FAR_INDEX, float(np.finfo(column.dtype).max))
    try:
        model.session.run(rows)
    except Exception:
        return True
    return False


def _distance(expected: Array, found: Array, is_probability: bool = False) -> float:
    """Compare `found` with as many rows of `expected`. A value that is finite on one side only is infinitely far."""
    expected = np.atleast_1d(expected).astype(np.float64)
    found = np.atleast_1d(found).astype(np.float64)
    finite = expected[np.isfinite(expected)]
    scale = 1.0
    if not is_probability and len(finite):
        scale = float(finite.std()) or 1.0
    expected = expected[: len(found)]
    if expected.shape != found.shape or (np.isfinite(expected) != np.isfinite(found)).any():
        return np.inf
    both = np.isfinite(expected)
    return float(np.abs(expected[both] - found[both]).max(initial=0)) / scale
