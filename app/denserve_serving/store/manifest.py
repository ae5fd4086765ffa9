"""manifest.json: what a version takes, what its answers mean, and where it came from."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from denserve_serving.store.records import FORMAT, Part, Record

Task = Literal["binary", "multiclass", "regression"]
Kind = Literal["number", "category", "boolean", "date", "integer", "text"]
Meaning = Literal["probabilities", "logits", "log-probabilities", "values"]
RegressionLoss = Literal["squared", "poisson", "tweedie"]
Label = bool | int | float | str
Cell = Label | None
Scores = dict[str, float]
Intervals = dict[str, tuple[float, float]]
DecimalMark = Literal[".", ","]
DateOrder = Literal["day", "month", "year"]  # Which comes first.
TimeUnit = Literal["s", "ms", "us", "ns"]

_YEAR_SECONDS = 365.25 * 86_400


class Summary(Part):
    """A feature in the training rows, as encoded: a category is its index, and a date its seconds since 1970."""

    minimum: float
    maximum: float
    mean: float
    deviation: float
    typical: float
    missing: float = Field(description="The share of rows with a missing value.")
    spread: float | None = Field(None, description="95% of the values that are not the median lie this near to it.")


class Notation(Part):
    """How the training file wrote a column, as training found or was told. None where it is not known."""

    decimal: DecimalMark | None = None
    shows_no_mark: bool = Field(False, description="Whether `decimal` is only that of the file's other columns.")
    unit: str | None = Field(None, description='"%", "$" or "kg", say; empty for bare numbers.')
    duration_unit: TimeUnit | None = None
    date_format: str | None = None
    date_order: DateOrder | None = None
    epoch_unit: TimeUnit | None = Field(None, description="For dates that were written as counts since 1970.")
    first_year: int = Field(1969, description="A two-digit year is one of the hundred from this one on.")
    timezone: str | None = Field(None, description="The zone of the calendar parts, and of times with no offset.")
    has_times: bool = Field(False, description="Whether any date had a time of day.")
    as_written: bool = Field(False, description="Whether letter case tells categories apart, and NA is one.")


class Feature(Part):
    name: str
    kind: Kind = "number"
    categories: list[str] | None = None
    summary: Summary | None = Field(None, description="Only for a model trained here; it fills missing values.")
    takes_missing: bool = Field(False, description="Whether a graph from elsewhere handles NaN here as missing.")
    notation: Notation | None = Field(None, description="Only for a model trained here, from format 2 on.")

    @property
    def takes_null(self) -> bool:
        return self.takes_missing or self.summary is not None

    @property
    def known_notation(self) -> Notation:
        """The recorded notation, or what can be said without one."""
        if self.notation is not None:
            return self.notation
        if self.summary is None:  # A model from elsewhere takes bare numbers.
            return Notation(unit="")
        if self.kind == "date":
            return Notation(timezone="UTC", first_year=1970 + int(self.summary.mean / _YEAR_SECONDS) - 50)
        return Notation()


def unnamed(features: list[str]) -> bool:
    """Say whether these are the names given to features that came with none."""
    return features == placeholder_names(len(features))


def placeholder_names(count: int) -> list[str]:
    return [f"x{index + 1}" for index in range(count)]


class Samples(Part):
    """Synthetic rows and the answers that they got at export."""

    rows: list[list[Cell]]
    values: list[list[float]]
    tolerance: float


class TimeSplit(Part):
    """Times are seconds since 1970 for dates, and otherwise the column's own numbers."""

    column: str
    cutoff: float = Field(description="Rows after this time are held out.")
    last: float = Field(description="The time of the latest row.")


class Holdout(Part):
    """Which rows a version was judged on, each by a network that never learned from it."""

    rule: str
    columns: list[str]
    share: float = Field(description="Of the hashes, in each fold's range; and of the rows, after a cutoff in time.")
    folds: int = 1
    repeated: list[str] = Field([], description="Hashes, in hexadecimal, of groups too large to hold out whole.")
    time: TimeSplit | None = None
    reason: str | None = Field(None, description="Which split this is and why, in words. Format 1 has none.")


class HeldOutNetwork(Part):
    """The network that was judged on one fold. Its files are in the version's `held-out` folder."""

    checksum: str
    preparation: dict[str, Any]


class Estimate(Part):
    value: float
    error: float = Field(description="Its standard error.")


class ProbabilityCounts(Part):
    """Held-out rows by probability: those from each edge up to the next. Empty bins are left out."""

    edges: list[float]
    positives: list[float] = Field(description="With weights, a row of the mean weight counts as one.")
    negatives: list[float]


class Conformal(Part):
    """How large a regression's held-out errors were, as multiples of their rows' noise."""

    STEPS: ClassVar[int] = 1000

    multiples: list[float] = Field(description="The one that covers 1, 2, 3 and so on in 1,000 rows.")
    never_negative: bool


class Distribution(Part):
    """How training's values fell into bins, which `denserve_serving.inference.bins` defines."""

    edges: list[float] = []
    codes: list[int] = []
    shares: list[float]
    rows: int


class Training(Part):
    target: str
    columns: list[str] = Field(description="The training file's columns, in order.")
    id_column: str | None = Field(None, description="The column that names whom a row is about, given or found.")
    target_notation: Notation | None = None
    encoding: str | None = Field(None, description="The training file's, if it was text.")
    gap_words: list[str] = Field(description="The file's further words for a missing number or date.")
    spec: dict[str, Any]
    preparation: dict[str, Any] = Field(description="How the graph prepares the network's inputs, for warm starts.")
    data_hash: str
    rows: int
    holdout: Holdout
    held_out_networks: list[HeldOutNetwork] = Field([], description="With none, model.onnx left its held-out rows out.")
    held_out_rows: int
    held_out_positives: int | None = None
    scores: Scores
    intervals: Intervals = Field({}, description="Each score's 95% interval.")
    skill: Estimate | None = Field(None, description="The share of the baseline's held-out loss that it saves.")
    counts: ProbabilityCounts | None = None
    conformal: Conformal | None = None
    loss: RegressionLoss | None = Field(None, description="What a regression was fitted by.")
    strengths: list[float] | None = Field(None, description="The share of the target that each feature explains alone.")
    baseline: Scores
    distributions: list[Distribution] = Field([], description="Each feature's, then the output's.")
    beats_baseline: bool = False
    prior: list[float] = Field(description="The trivial baseline's answer: class shares, or the target's mean.")


class Manifest(Record):
    format: int = FORMAT
    task: Task
    features: list[Feature] = Field(min_length=1)
    classes: list[Label] | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    output: str | None = Field(description="The graph's output that answers /predict, or None for all side by side.")
    label_output: str | None = Field(None, description="The graph's output that decides, if `output` does not.")
    noise_output: str | None = Field(None, description="The graph's output that scales prediction intervals.")
    graph_labels: list[Label] | None = Field(None, description="The graph's own labels, in its output's order.")
    class_columns: list[int] | None = Field(None, description="Each class's column in `output`, if not in order.")
    meaning: Meaning
    checksum: str | None = Field(None, description="SHA-256 of model.onnx.")
    created: str | None = None
    example: bool | None = None
    samples: Samples | None = None
    training: Training | None = None

    @property
    def id_column(self) -> str | None:
        if self.training is None:
            return None
        return self.training.id_column or self.training.spec.get("id")

    @property
    def weight_column(self) -> str | None:
        return self.training.spec.get("weight") if self.training else None

    @property
    def target_name(self) -> str:
        """What its outcomes are called. A model from elsewhere has no name for them."""
        return self.training.target if self.training else "outcome"

    @property
    def target_feature(self) -> Feature | None:
        """The target of a model trained here, described as a feature is."""
        if self.training is None:
            return None
        is_number = all(type(label) in (int, float) for label in self.classes or ())
        notation = self.training.target_notation or Notation()
        return Feature(name=self.training.target, kind="number" if is_number else "category", notation=notation)

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if (self.task == "regression") != (self.classes is None):
            raise ValueError("a classifier, and only a classifier, has classes")
        undecided = self.threshold is None and self.label_output is None
        if self.task == "binary" and (undecided or len(self.classes or ()) != 2):
            raise ValueError("a binary model has two classes, and a threshold or a label output")
        columns = list(range(len(self.classes or ())))
        if sorted(self.class_columns or columns) != columns or len(self.graph_labels or columns) != len(columns):
            raise ValueError("class_columns and graph_labels have one entry for each class")
        return self
