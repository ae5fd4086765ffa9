"""Runs jobs through the Python API, in a store of their own, and keeps their output off the screen."""

import io
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import denserve
from denserve_serving.store.layout import Store
from denserve_training.release.rollouts import promote

_NAME = "m"


class Night(NamedTuple):
    model: denserve.Model
    state: str
    reason: str


class Deployment:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def run(self, table: pd.DataFrame, target: str = "y", **options: Any) -> Night:
        """Train the first version, or else retrain."""
        with redirect_stderr(io.StringIO()):
            try:
                if Store(self._folder).versions(_NAME):
                    model = denserve.retrain(_NAME, table, target=target, models=self._folder, prune=2, **options)
                else:
                    model = denserve.train(table, target, name=_NAME, models=self._folder, **options)
            except denserve.RefusedError as refusal:
                model = refusal.model
        published = model.outcome.published
        return Night(model, published.state, published.verdict.reason)

    def force(self, night: Night) -> None:
        promote(Store(self._folder), _NAME, night.model.version, None, shadow=False, force=True)

    @contextmanager
    def copied(self) -> Iterator[Deployment]:
        with new_deployment() as copy:
            shutil.copytree(self._folder, copy._folder, dirs_exist_ok=True)
            yield copy


@contextmanager
def new_deployment() -> Iterator[Deployment]:
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore", category=denserve.DataWarning),
    ):
        yield Deployment(Path(folder))
