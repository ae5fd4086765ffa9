"""Adds a version to the store."""

from app.store.deployment import Deployment
from app.store.layout import Store
from app.store.manifest import Manifest
from app.store.writer import editing


def publish(store: Store, name: str, manifest: Manifest, files: dict[str, bytes]) -> int:
    with editing(store) as writer:
        deployment = store.deployment(name) or Deployment(live=next(iter(store.bare_versions(name)), None))
        version = writer.next_version(name, deployment)
        if not manifest.example:
            writer.settle_default(name)
        writer.record(name, deployment)
        writer.add_version(name, version, manifest, files)
        writer.record(name, deployment.with_live(version, "trained"))
    return version
