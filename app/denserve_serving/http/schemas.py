"""The shapes in the OpenAPI document. /predict is read by its codec; tests hold the two to each other."""

from pydantic import BaseModel, ConfigDict, Field

from denserve_serving.store.deployment import Event
from denserve_serving.store.manifest import Cell, Feature, Intervals, Label, Scores, Task


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    instances: list[list[Cell] | dict[str, Cell]] = Field(
        min_length=1, description="Rows: each a list in the model's feature order, or an object by feature name."
    )
    model: str | None = Field(None, description="The default is the store's default model.")
    version: int | None = Field(None, description="The default is the live version.")
    threshold: float | None = Field(None, ge=0, le=1, description="Binary models only. The default is the version's.")
    interval: float | None = Field(
        None, gt=0, lt=1, description="Regression only: how often each interval should hold."
    )
    parameters: dict[str, Cell] | None = Field(None, description="Any of the four above, as Vertex AI sends them.")


class PredictReply(BaseModel):
    model: str
    version: int
    predictions: list[Label] | list[list[float]]
    probabilities: list[float] | list[list[float]] | None = Field(
        None, description="Binary: that of `classes[1]`. Multiclass: a list a row. Otherwise absent."
    )
    classes: list[Label] | None = None
    threshold: float | None = None
    intervals: list[list[float]] | None = Field(None, description="Each row's low and high, if asked for.")
    warnings: list[str] | None = Field(None, description="Values unlike any in training. Rows count from 1.")


class Explanation(BaseModel):
    activations: list[list[float]] = Field(description="A list for each layer. The last is the answer.")
    baseline: float = Field(description="The answer for a typical row; for multiclass, that of the predicted class.")
    contributions: dict[str, float] = Field(description="They add up to the answer minus the baseline.")


class ExplainReply(PredictReply):
    explanations: list[Explanation]


class OutcomesRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    outcomes: list[dict[str, Cell]] = Field(
        min_length=1,
        description="Each has the target, the model's id column or `request_id` and `row`, and any `time`.",
    )
    model: str | None = Field(None, description="The default is the store's default model.")


class OutcomesReply(BaseModel):
    model: str
    accepted: int


class ErrorReply(BaseModel):
    error: str = Field(description="The cause, for people.")
    code: str = Field(description="Stable, for programs.")


class Health(BaseModel):
    status: str


class Failure(BaseModel):
    version: int | None = Field(description="Null where the fault is in the model's folder or deployment record.")
    error: str


class VersionInfo(BaseModel):
    """What may differ between the versions of a model that take traffic."""

    created: str | None = None
    device: str | None = Field(None, description="`cuda` where passes of `crossover_rows` or more run on the GPU.")
    device_reason: str | None = None
    crossover_rows: int | None = Field(None, description="Smaller passes run on the CPU. Null where all do.")
    feature_details: list[Feature] | None = None
    threshold: float | None = None
    scores: Scores | None = Field(None, description="On held-out rows.")
    intervals: Intervals | None = Field(None, description="Each score's 95% interval.")
    held_out_rows: int | None = None
    held_out_positives: int | None = None
    baseline: Scores | None = None
    max_interval: float | None = Field(None, description="The highest `interval` that a request may ask for.")
    example: list[Cell] | None = Field(None, description="A row made up from summary figures.")


class ComparisonInfo(VersionInfo):
    """A canary or shadow, and how it compares on copies of the requests that the live version answered."""

    version: int
    percent: float | None
    rows: int
    agreement: float | None = Field(description="The share of rows with the same decision; for regression, within 1%.")
    mean_difference: float | None = Field(description="Of the probability, or of the value for regression.")
    max_difference: float | None
    dropped_rows: int = Field(description="Not compared, because of load.")
    failed_rows: int = Field(description="Answered by the live version, and refused by this one.")


class Traffic(BaseModel):
    """Since the service started."""

    requests: int
    errors: int
    rows: int
    rows_by_device: dict[str, int]


class ModelInfo(VersionInfo):
    name: str
    version: int | None = Field(description="The version that answers now.")
    live: int | None = Field(description="The version that should: it differs only where that one failed to load.")
    versions: list[int]
    refused: list[int]
    reports: list[int] = Field(description="The versions that have a training report.")
    ignored_folders: list[str] = Field([], description="Its folders that are not named as versions are.")
    traffic: Traffic
    canary: ComparisonInfo | None = None
    shadow: ComparisonInfo | None = None
    task: Task | None = None
    target: str | None = Field(None, description="The name of what it predicts, if it was trained here.")
    features: list[str] | None = None
    classes: list[Label] | None = None
    history: list[Event] = Field([], description="The latest changes to its traffic, with their reasons, oldest first.")
    failures: list[Failure]


class ModelList(BaseModel):
    default: str | None
    device: str
    device_reason: str
    error: str | None = Field(description="What is wrong with the store as a whole.")
    models: list[ModelInfo]
