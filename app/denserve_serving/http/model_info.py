"""Describes a model for /models."""

from denserve_serving.http.schemas import ComparisonInfo, Failure, ModelInfo, Traffic, VersionInfo
from denserve_serving.inference.model import Model
from denserve_serving.monitoring.counters import Samples
from denserve_serving.monitoring.worker_metrics import comparison_totals
from denserve_serving.scheduling.catalog import ModelEntry
from denserve_serving.scheduling.comparison import Comparison

_MAX_EVENTS = 50


def describe_model(entry: ModelEntry, samples: Samples, brief: bool = False) -> ModelInfo:
    """A `brief` description has only the versions and the traffic."""
    version = entry.live.model.version if entry.live else None
    info = ModelInfo(
        name=entry.name,
        version=version,
        live=version,
        versions=entry.versions,
        refused=[],
        reports=entry.reports,
        ignored_folders=entry.other_folders,
        traffic=_traffic(entry.name, samples),
        failures=[Failure(version=failed, error=cause) for failed, cause in entry.failures.items()],
    )
    if entry.deployment is not None:
        info.live = entry.deployment.live
        info.refused = entry.deployment.refused
    if brief:
        return info
    if entry.deployment is not None:
        info.history = entry.deployment.history[-_MAX_EVENTS:]
    if entry.live is not None:
        model = entry.live.model
        _describe_version(info, model)
        info.task = model.manifest.task
        info.classes = model.manifest.classes
        info.features = model.encoder.names
        if model.manifest.training is not None:
            info.target = model.manifest.training.target
    if entry.comparison is not None:
        if entry.comparison.role == "canary":
            info.canary = _describe_comparison(entry.comparison, samples)
        else:
            info.shadow = _describe_comparison(entry.comparison, samples)
    return info


def _describe_version(info: VersionInfo, model: Model) -> None:
    manifest = model.manifest
    info.created = manifest.created
    info.device = model.placement.device
    info.device_reason = model.placement.reason
    info.crossover_rows = model.placement.crossover_rows
    info.example = model.typical_row()
    info.threshold = manifest.threshold
    info.feature_details = manifest.features
    if (training := manifest.training) is not None:
        info.scores = training.scores
        info.intervals = training.intervals
        info.held_out_rows = training.held_out_rows
        info.held_out_positives = training.held_out_positives
        info.baseline = training.baseline
        if training.conformal is not None:
            info.max_interval = len(training.conformal.multiples) / training.conformal.STEPS


def _traffic(name: str, samples: Samples) -> Traffic:
    traffic = Traffic(requests=0, errors=0, rows=0, rows_by_device={"cpu": 0, "cuda": 0})
    for series, count in samples.items():
        match series:
            case ("requests", _, model, status) if model == name:
                traffic.requests += int(count)
                if status != "200":
                    traffic.errors += int(count)
            case ("rows", model, _) if model == name:
                traffic.rows += int(count)
            case ("device_rows", model, device) if model == name:
                traffic.rows_by_device[device] = int(count)
    return traffic


def _describe_comparison(comparison: Comparison, samples: Samples) -> ComparisonInfo:
    totals = comparison_totals(comparison, samples)
    info = ComparisonInfo(
        version=comparison.batcher.model.version,
        percent=comparison.percent,
        rows=int(totals.rows),
        agreement=totals.agreement,
        mean_difference=None,
        max_difference=None,
        dropped_rows=int(totals.dropped_rows),
        failed_rows=int(totals.failed_rows),
    )
    _describe_version(info, comparison.batcher.model)
    if totals.rows:
        info.mean_difference = totals.total_difference / totals.rows
        info.max_difference = totals.max_difference
    return info
