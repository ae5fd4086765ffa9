"""What the service knows of the store at one moment. A catalog never changes: a swap replaces it whole."""

from dataclasses import dataclass, field

from denserve_serving.errors import InputError, NotFoundError, UnavailableError, show, show_all
from denserve_serving.scheduling.batcher import Batcher
from denserve_serving.scheduling.comparison import Comparison
from denserve_serving.store.deployment import Deployment
from denserve_serving.store.layout import no_such_model


@dataclass(frozen=True)
class ModelEntry:
    """One model. `live` is the version that really answers, which is the recorded one unless that failed."""

    name: str
    versions: list[int] = field(default_factory=list)
    deployment: Deployment | None = None
    live: Batcher | None = None
    comparison: Comparison | None = None
    # Why a version does not load, or, under None, what is wrong with the model's folder or record.
    failures: dict[int | None, str] = field(default_factory=dict)
    reports: list[int] = field(default_factory=list)
    other_folders: list[str] = field(default_factory=list)

    def unavailable(self) -> UnavailableError:
        """Return the error that says why this model has no version to answer with."""
        causes = []
        for version, cause in self.failures.items():
            if version is None:
                causes.append(cause)
            else:
                causes.append(f"version {version}: {cause}")
        if causes:
            return UnavailableError(f"model {show(self.name)} failed to load: {'; '.join(causes)}", "load_failed")
        return UnavailableError(f"model {show(self.name)} has no live version: promote one", "no_live_version")


@dataclass(frozen=True)
class Catalog:
    entries: dict[str, ModelEntry] = field(default_factory=dict)
    default: str | None = None
    failure: str | None = None  # What is wrong with the store as a whole.
    unserved: dict[str, str] = field(default_factory=dict)  # Why each folder that holds no model does not.

    def with_unserved(self) -> dict[str, ModelEntry]:
        """Return the entries, and one that has only its failure for each folder that holds no model."""
        return self.entries | {name: ModelEntry(name, failures={None: cause}) for name, cause in self.unserved.items()}

    def entry(self, name: str | None) -> ModelEntry:
        """Return the named model's entry, or the default model's."""
        if name is None:
            name = self.default
        if name is None:
            if not self.entries:
                raise UnavailableError(self.failure or "the store holds no model yet", "no_models")
            raise InputError(f'there is no default model: set "model" to one of {show_all(self.entries)}', "no_default")
        try:
            return self.entries[name]
        except KeyError:
            if name in self.unserved:
                raise NotFoundError(
                    f"the folder {show(name)} is not served: {self.unserved[name]}", "no_such_model"
                ) from None
            if name == self.default:
                raise NotFoundError(
                    f"no model is named {show(name)}, which is the default; the store has "
                    f"{show_all(self.entries) or 'none'}. `denserve default NAME` sets another",
                    "no_such_model",
                ) from None
            raise no_such_model(name, list(self.entries)) from None
