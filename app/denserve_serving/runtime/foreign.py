"""Works out how to serve a graph that was not trained here."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from denserve_serving.errors import LoadError, show, show_all
from denserve_serving.runtime.graph import Graph
from denserve_serving.runtime.missing_values import columns_taking_missing
from denserve_serving.runtime.probe import probe
from denserve_serving.runtime.session import Array, Session, Tensor, Traits
from denserve_serving.store.manifest import Feature, Kind, Label, Manifest, Meaning, placeholder_names

_KINDS: dict[str, Kind] = {"f": "number", "i": "integer", "u": "integer", "b": "boolean", "O": "text"}


@dataclass(frozen=True)
class Foreign:
    graph: Graph
    session: Session
    answers: dict[str, Array]  # Each output on the probe rows, flattened to a line a row.

    def describe(self, output: str | None = None, meaning: Meaning | None = None) -> Manifest:
        """Write a manifest that claims only what the graph shows, unless told the output to use and its meaning."""
        names = list(self.answers)
        if output is not None and output not in names:
            raise LoadError(f"the graph has no output {show(output)}: it has {show_all(names)}")
        labels = self.graph.class_labels()
        shown = {name: self._meaning(name, labels) for name in names if output in (None, name)}
        telling = [name for name, found in shown.items() if found != "values"]
        if len(telling) == 1 or len(shown) == 1:
            output = (telling or list(shown))[0]
        elif labels is not None:
            output = names[0]  # A classifier with scores but no probabilities: its label is the answer.
        meaning = meaning or shown.get(output or "", "values")
        features = _features(self.session.inputs, columns_taking_missing(self.graph, self.session))
        if meaning == "values":
            return Manifest(task="regression", features=features, output=output, meaning=meaning)
        if output is None:
            raise LoadError(f"say with --output which of {show_all(self.answers)} holds the {meaning}")
        count = self._class_count(output, meaning)
        if labels is not None and len(labels) != count:
            labels = None
        label_output = self._label_output(output, labels, count)
        return Manifest(
            task="binary" if count == 2 else "multiclass",
            features=features,
            classes=labels or list(range(count)),
            threshold=0.5 if count == 2 and label_output is None else None,
            output=output,
            label_output=label_output,
            graph_labels=labels,
            meaning=meaning,
        )

    def _meaning(self, name: str, labels: list[Label] | None) -> Meaning:
        answers = self.answers[name]
        meaning = self.graph.meaning(name, answers.shape[1])
        if meaning == "values" and labels is not None and answers.shape[1] == len(labels) > 1:
            meaning = "probabilities"
        if not _fits(meaning, answers):
            return "values"
        return meaning

    def _class_count(self, output: str, meaning: Meaning) -> int:
        if not _fits(meaning, self.answers[output]):
            raise LoadError(
                f"output {show(output)} does not hold {meaning}: it gave {show_all(self.answers[output][-1], 4)}"
            )
        return max(2, int(self.answers[output].shape[1]))

    def _label_output(self, output: str, labels: list[Label] | None, count: int) -> str | None:
        """Find the one output that names each row's class."""
        classes = set(labels or range(count))
        found = []
        for name, answers in self.answers.items():
            if answers.dtype.kind == "f" or answers.shape[1] != 1 or not classes.issuperset(answers.ravel().tolist()):
                continue
            # Where the graph lists no labels, small whole numbers could be anything.
            if labels is not None or "label" in name.lower() or self.graph.is_argmax_of(name, output):
                found.append(name)
        if len(found) != 1:
            return None
        return found[0]


def open_foreign(data: bytes, folder: Callable[[], Path] | None = None, threads: int = 1) -> Foreign:
    """Load a graph, and probe it. `folder` says where its external weights may lie."""
    graph = Graph(data, folder)
    session = Session(graph.to_serve(), threads)
    # A graph that refuses unknown categories would refuse every synthetic row, so a lenient twin is tried instead.
    lenient = graph.to_probe()
    probed = probe(session if lenient is None else Session(lenient))
    bounded = frozenset(tensor.name for tensor in session.outputs if graph.is_bounded(tensor.name))
    answers = {}
    for index, tensor in enumerate(session.outputs):
        lines = [outputs[index].ravel() for outputs in probed.outputs]
        answers[tensor.name] = np.stack([line for line in lines if line.size == lines[0].size])
    return Foreign(graph, session.with_traits(Traits(probed.independent, probed.fixed_rows, bounded)), answers)


def _fits(meaning: Meaning, answers: Array) -> bool:
    """Tell whether an output's answers on the probe rows can have this meaning."""
    if meaning == "values":
        return True
    if answers.dtype.kind != "f":
        return False
    if meaning == "logits":
        return True
    shares = answers[~np.isnan(answers).any(axis=1)].astype(np.float64)
    if meaning == "log-probabilities":
        shares = np.exp(np.minimum(shares, 1))
    adds_up = shares.shape[1] == 1 or np.allclose(shares.sum(axis=1), 1, atol=1e-2)
    return bool(adds_up and (np.abs(shares - 0.5) <= 0.501).all())


def _column_names(tensor: Tensor) -> list[str]:
    if tensor.width == 1:
        return [tensor.name]
    return [f"{tensor.name}[{index}]" for index in range(tensor.width)]


def _features(inputs: list[Tensor], taking_missing: set[int]) -> list[Feature]:
    if len(inputs) == 1:
        names = placeholder_names(inputs[0].width)
    else:
        names = [name for tensor in inputs for name in _column_names(tensor)]
    kinds = [_KINDS[tensor.dtype.kind] for tensor in inputs for _ in range(tensor.width)]
    return [
        Feature(name=name, kind=kind, takes_missing=column in taking_missing)
        for column, (name, kind) in enumerate(zip(names, kinds, strict=True))
    ]
