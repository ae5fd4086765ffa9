"""Checks a device's answers against the CPU's, on the models in a store."""

from dataclasses import dataclass

import numpy as np

from app.errors import DenserveError
from app.inference.device import Device
from app.inference.loading import load_live
from app.inference.samples import made_up_rows
from app.store.layout import Store

TOLERANCE = 1e-5
_BATCHES = (1, 7, 256)


@dataclass(frozen=True)
class Finding:
    model: str
    version: int | None = None
    device: str | None = None
    difference: float | None = None  # None where the model runs on the CPU, so that there is nothing to compare.
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None and (self.difference is None or self.difference <= TOLERANCE)


def examine(store: Store, device: Device) -> list[Finding]:
    return [_examine(store, name, device) for name in store.names() if store.versions(name)]


def _examine(store: Store, name: str, device: Device) -> Finding:
    try:
        model = load_live(store, name, device)
        rows = made_up_rows(model.encoder, max(_BATCHES))
        answers = [model.answer(rows[:count]).values for count in _BATCHES]
        if model.session.device == "cpu" or answers[0].dtype.kind == "O":
            return Finding(name, model.version, "cpu")
        expected = load_live(store, name, Device()).answer(rows).values.astype(np.float64)
    except DenserveError as error:
        return Finding(name, error=str(error))
    scale = 1.0 if model.manifest.classes else float(expected.std()) or 1.0
    difference = max(float(np.abs(values - expected[: len(values)]).max()) for values in answers) / scale
    return Finding(name, model.version, model.session.device, difference)
