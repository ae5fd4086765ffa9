"""Answers a table's rows for a version, each by a network of that version that never learned from it."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from denserve_serving.errors import LoadError
from denserve_serving.inference.loading import checksum
from denserve_serving.inference.model import Model, Result
from denserve_serving.runtime.session import Array, Session
from denserve_serving.store.layout import GRAPH, Store, held_out_file, key_of
from denserve_serving.store.manifest import Training
from denserve_training.data import holdout
from denserve_training.data.clocks import SERVED
from denserve_training.data.dataset import Dataset, encode_table
from denserve_training.data.table import Table


@dataclass(frozen=True)
class Answers:
    rows: Array  # Indices, in order.
    values: Array
    graph_picks: Array | None = None
    noise: Array | None = None

    @classmethod
    def of(cls, rows: Array, result: Result) -> Answers:
        return cls(rows, result.values, result.graph_picks, result.noise)

    def at(self, rows: Array) -> Answers:
        """Return the answers for some of the rows."""
        places = np.searchsorted(self.rows, rows)
        graph_picks, noise = (None if part is None else part[places] for part in (self.graph_picks, self.noise))
        return Answers(rows, self.values[places], graph_picks, noise)

    @classmethod
    def join(cls, parts: list[Answers]) -> Answers | None:
        """Join one trained version's answers for different rows, or return None if there are none."""
        if not parts:
            return None
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate([part.rows for part in parts])
        order = np.argsort(rows)
        noise = None
        if noises := [part.noise for part in parts if part.noise is not None]:
            noise = np.concatenate(noises)[order]
        return cls(rows[order], np.concatenate([part.values for part in parts])[order], noise=noise)


def answer_folds(networks: list[Model], held_out: list[Array], table: Table, data: Dataset) -> Answers | None:
    """Answer each fold's held-out rows with its own network."""
    parts = []
    for network, rows in zip(networks, held_out, strict=True):
        if len(rows):
            encoded = encode_table(table, network.manifest.features, data.order[rows])
            parts.append(Answers.of(rows, network.predict(encoded)))
    return Answers.join(parts)


def unseen_answers(store: Store, model: Model, table: Table, data: Dataset) -> Answers | None:
    """Answer those rows that a version in the store held out, or would have. Return None if none are known."""
    training = model.manifest.training
    if training is None:
        return None
    if table.served is not None:

        def encode(rows: Array) -> Array:
            return encode_table(table, model.manifest.features, data.order[rows])

        return served_answers(store, model, data.held_out, data.keys, table.served.first_served, encode)
    if data.rule.time is not None and data.rule.rule == holdout.BY_TIME:
        last = _last_time(model, training, data.rule.time.column)
        if last is not None and last <= data.rule.time.cutoff:
            return answer_folds([model], [data.held_out], table, data)
    if not data.keys.suffice_for(training.holdout):
        return None
    try:
        networks = _load_networks(store, model, training)
    except LoadError:
        return None
    folds = holdout.split_rows(training.holdout, data.keys)
    return answer_folds(networks, [fold.held_out for fold in folds], table, data)


def served_answers(
    store: Store,
    model: Model,
    rows: Array,
    keys: holdout.RowKeys,
    first_served: Mapping[int, float],
    encode: Callable[[Array], Array],
) -> Answers | None:
    """Answer served rows. Of those that a version may have learned from, answer only any that it held out."""
    is_new = keys.times[SERVED][rows] > known_until(model, first_served)
    shares = [(model, rows[is_new])]
    training = model.manifest.training
    if training is not None and not is_new.all() and keys.suffice_for(training.holdout):
        with suppress(LoadError):
            folds = holdout.split_rows(training.holdout, keys)
            networks = _load_networks(store, model, training)
            shares += [
                (network, np.intersect1d(fold.held_out, rows[~is_new]))
                for network, fold in zip(networks, folds, strict=True)
            ]
    return Answers.join([Answers.of(some, network.predict(encode(some))) for network, some in shares if len(some)])


def known_until(model: Model, first_served: Mapping[int, float]) -> float:
    """Return the time after which no served row can be one that a version learned from."""
    manifest = model.manifest
    if manifest.training is None:
        return -math.inf
    if (last := _last_time(model, manifest.training, SERVED)) is not None:
        return last
    made = datetime.fromisoformat(manifest.created).timestamp() if manifest.created else math.inf
    return min(made, math.nextafter(first_served.get(model.version, math.inf), 0))


def is_fair(model: Model, data: Dataset) -> bool:
    """Say whether a version's `unseen_answers` are as new to it as the held-out rows are to tonight's networks.

    They are not if it learned from the same entities' other rows, or from their neighbours in time.
    """
    training = model.manifest.training
    if training is None:
        return False
    rule = data.rule
    if rule.rule == holdout.BY_ID and not holdout.has_same_id(rule, training.holdout):
        return False
    if rule.time is None or rule.time.column == SERVED or holdout.has_same_clock(rule, training.holdout):
        return True
    last = _last_time(model, training, rule.time.column)
    return last is not None and last <= rule.time.cutoff


def _last_time(model: Model, training: Training, column: str) -> float | None:
    """Return the time of the latest row that a version learned from, if it recorded that."""
    if training.holdout.time is not None and training.holdout.time.column == column:
        return training.holdout.time.last
    for feature in model.manifest.features:
        if feature.name == column and feature.summary is not None:
            return feature.summary.maximum
    return None


def _load_networks(store: Store, model: Model, training: Training) -> list[Model]:
    if not training.held_out_networks:
        return [model]
    networks = []
    for fold, record in enumerate(training.held_out_networks):
        path = key_of(model.name, model.version, held_out_file(fold, GRAPH))
        try:
            graph = store.files.read(path)
        except OSError as error:
            raise LoadError(f"{path} cannot be read: {error.strerror}") from None
        if checksum(graph) != record.checksum:
            raise LoadError(f"{path} does not match its checksum")
        networks.append(Model(model.name, model.version, model.manifest, Session(graph)))
    return networks
