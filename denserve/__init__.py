"""Train a dense network on a table, and get its decisions here or over HTTP.

    model = denserve.train(frame, target="churn", name="churn")
    model.predict(frame)

Each name is imported when it is first used, so importing this costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from denserve.client import Client, ServiceError
    from denserve.jobs import RefusedError, retrain, train
    from denserve.live_accuracy import outcomes
    from denserve.messages import DataWarning
    from denserve.model import Model, load
    from denserve.thresholds import threshold
    from denserve_serving.errors import DenserveError, InputError

__all__ = [
    "Client",
    "DataWarning",
    "DenserveError",
    "InputError",
    "Model",
    "RefusedError",
    "ServiceError",
    "load",
    "outcomes",
    "retrain",
    "threshold",
    "train",
]
_MODULES = {
    "denserve.client": ("Client", "ServiceError"),
    "denserve.jobs": ("RefusedError", "retrain", "train"),
    "denserve.live_accuracy": ("outcomes",),
    "denserve.messages": ("DataWarning",),
    "denserve.model": ("Model", "load"),
    "denserve.thresholds": ("threshold",),
    "denserve_serving.errors": ("DenserveError", "InputError"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'denserve' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
