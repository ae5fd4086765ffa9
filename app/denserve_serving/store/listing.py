"""A store's contents as its files tell them, with no model loaded."""

from pydantic import BaseModel

from denserve_serving.errors import LoadError
from denserve_serving.store.default_model import default_model
from denserve_serving.store.deployment import Deployment
from denserve_serving.store.layout import GRAPH, Store
from denserve_serving.store.live import intended_live
from denserve_serving.store.manifest import Scores, Task
from denserve_serving.store.unserved import unserved_folders


class VersionListing(BaseModel):
    version: int
    task: Task | None = None
    created: str | None = None
    scores: Scores | None = None
    error: str | None = None


class ModelListing(BaseModel):
    name: str
    live: int | None = None
    versions: list[VersionListing]
    deployment: Deployment | None = None
    ignored_folders: list[str] = []
    error: str | None = None


class StoreListing(BaseModel):
    default: str | None
    models: list[ModelListing]
    unserved: dict[str, str]  # Why each other folder holds no model.


def list_store(store: Store) -> StoreListing:
    models = [_model(store, name) for name in store.names()]
    listed = [model for model in models if model.versions or model.live is not None]
    unserved = unserved_folders(store, {model.name for model in listed})
    return StoreListing(default=default_model(store), models=listed, unserved=unserved)


def _model(store: Store, name: str) -> ModelListing:
    versions = store.versions(name)
    deployment = None
    live = None
    problem = None
    try:
        deployment = store.deployment(name)
        live = intended_live(store, name, deployment)
    except LoadError as error:
        problem = str(error)
    if live is not None and live not in versions:
        problem = f"the folder of the live version, {name}/{live}, is missing"
    listed = [_version(store, name, version) for version in versions]
    ignored = store.other_folders(name)
    return ModelListing(
        name=name, live=live, versions=listed, deployment=deployment, ignored_folders=ignored, error=problem
    )


def _version(store: Store, name: str, version: int) -> VersionListing:
    try:
        manifest = store.manifest(name, version)
    except LoadError as error:
        return VersionListing(version=version, error=str(error))
    if manifest is None:
        if not store.files.exists(store.graph_key(name, version)):
            return VersionListing(version=version, error=f"it has no {GRAPH}, so it cannot be served")
        return VersionListing(version=version)
    return VersionListing(
        version=version,
        task=manifest.task,
        created=manifest.created,
        scores=manifest.training.scores if manifest.training else None,
    )
