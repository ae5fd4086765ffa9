from argparse import ArgumentParser, Namespace

from denserve.cli.options import add_store_options
from denserve.cli.output import report
from denserve.stores import store_to_read
from denserve.text_table import figure, table
from denserve_serving.errors import show, show_all
from denserve_serving.store.listing import ModelListing, VersionListing, list_store

_EVENTS = 10  # --json has them all.
_HEADLINE = ("auc", "accuracy", "log_loss", "rmse", "r2")


def configure(parser: ArgumentParser) -> None:
    add_store_options(parser)


def run(arguments: Namespace) -> None:
    store = store_to_read(arguments.models)
    listing = list_store(store)
    lines = []
    if store.packaged:
        lines.append("There is no ./models, so these are the packaged examples.")
    for model in listing.models:
        title = model.name
        if model.name == listing.default:
            title += " (default)"
        lines += [title, *_describe(model)]
    lines += [f"The folder {show(name)} is not served: {cause}." for name, cause in listing.unserved.items()]
    report(arguments, listing.model_dump(), lines or ["The store holds no model."])


def _describe(model: ModelListing) -> list[str]:
    lines = table([_version_row(model, version) for version in model.versions], "  ")
    if model.deployment and model.deployment.history:
        events = model.deployment.history[-_EVENTS:]
        history = [[event.time, str(event.version), event.action, event.reason] for event in events]
        lines += ["  History:", *table(history, "    ")]
    if model.ignored_folders:
        lines.append(f"  These folders are no versions: {show_all(model.ignored_folders)}")
    if model.error:
        lines.append(f"  {model.error}")
    return lines


def _version_row(model: ModelListing, version: VersionListing) -> list[str]:
    start = [str(version.version), _state(model, version.version)]
    if version.error:
        return [*start, "", "", version.error]
    scores = version.scores or {}
    headline = ", ".join(f"{name} {figure(scores[name])}" for name in _HEADLINE if name in scores)
    return [*start, version.task or "bare model.onnx", version.created or "", headline]


def _state(model: ModelListing, version: int) -> str:
    deployment = model.deployment
    if version == model.live:
        return "live"
    if deployment is None:
        return ""
    if deployment.canary and version == deployment.canary.version:
        return f"canary {deployment.canary.percent:g}%"
    if version == deployment.shadow:
        return "shadow"
    if version in deployment.refused:
        return "refused"
    return ""
