"""Works out how to serve a graph that has no manifest."""

import numpy as np

from app.errors import LoadError
from app.inference.device import Device
from app.inference.graph import Graph
from app.inference.session import Session, runtime_cause
from app.store.manifest import Feature, Manifest


def open_foreign(data: bytes, device: Device) -> tuple[Session, Manifest]:
    """A session, and a manifest that claims only what the graph shows."""
    graph = Graph(data)
    session = Session(graph.to_serve(), device)
    rows = np.random.default_rng(0).normal(size=(8, session.width))
    try:
        together = session.run(rows)[0]
        alone = np.concatenate([session.run(row[None])[0] for row in rows])
    except Exception as error:
        raise LoadError(f"the graph does not run on a batch of rows: {runtime_cause(error)}") from None
    if together.shape != alone.shape or not np.allclose(together, alone, rtol=1e-3, atol=1e-5, equal_nan=True):
        raise LoadError("a row's answer depends on the other rows in its batch")
    output, width = session.outputs[0].name, together[0].size
    meaning = graph.meaning(output, width)
    classes = None if meaning == "values" else list(range(max(2, width)))
    return session, Manifest(
        task="regression" if classes is None else "binary" if len(classes) == 2 else "multiclass",
        features=[Feature(name=f"x{index + 1}") for index in range(session.width)],
        classes=classes,
        threshold=0.5 if classes and len(classes) == 2 else None,
        output=output,
        meaning=meaning,
    )
