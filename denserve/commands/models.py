from argparse import ArgumentParser, Namespace

from app.store.layout import Store
from app.store.listing import ModelListing, list_store
from denserve.options import add_store_options
from denserve.output import figure, report, table

_HEADLINE = ("auc", "accuracy", "log_loss", "rmse", "r2")


def configure(parser: ArgumentParser) -> None:
    add_store_options(parser)


def run(arguments: Namespace) -> None:
    store = Store.for_reading(arguments.models)
    listing = list_store(store)
    lines = ["There is no ./models, so these are the packaged examples."] if store.packaged else []
    for model in listing.models:
        lines += [model.name + (" (default)" if model.name == listing.default else ""), *_describe(model)]
    report(arguments, listing.model_dump(), lines or ["The store holds no model."])


def _describe(model: ModelListing) -> list[str]:
    rows = []
    for version in model.versions:
        scores = version.scores or {}
        headline = ", ".join(f"{name} {figure(scores[name])}" for name in _HEADLINE if name in scores)
        state = "live" if version.version == model.live else ""
        kind = version.task or ("" if version.error else "bare model.onnx")
        rows.append([str(version.version), state, kind, version.created or "", version.error or headline])
    return table(rows, "  ") + ([f"  {model.error}"] if model.error else [])
