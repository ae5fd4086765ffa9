"""Builds the manifest of a new version, trained or imported."""

from denserve_serving.inference.loading import checksum
from denserve_serving.inference.model import Model
from denserve_serving.store.deployment import now
from denserve_serving.store.manifest import Manifest, Samples, Training


def build_manifest(
    draft: Model, graph: bytes, samples: Samples | None, training: Training | None = None, example: bool = False
) -> Manifest:
    """Join what a model takes and answers with what was learned by running it.

    Only a Model can be scored or sampled, so `draft` is one that knows its inputs and outputs, and nothing else.
    """
    described = draft.manifest
    return Manifest(
        task=described.task,
        features=described.features,
        classes=described.classes,
        threshold=described.threshold,
        output=described.output,
        label_output=described.label_output,
        noise_output=described.noise_output,
        graph_labels=described.graph_labels,
        class_columns=described.class_columns,
        meaning=described.meaning,
        checksum=checksum(graph),
        created=now(),
        example=example or None,
        samples=samples,
        training=training,
    )
