"""What to train: the TOML spec, with any options laid over it."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from denserve_serving.errors import InputError, first_problem
from denserve_serving.store.manifest import RegressionLoss, Task
from denserve_training.evaluation.goals import GOALS, read_goal
from denserve_training.network.layers import Activation
from denserve_training.options import MissingWords, Name, Names, Option, TimeZone

ColumnType = Literal["number", "category", "boolean", "date"]
ANY_CASE = BeforeValidator(lambda value: str(value).strip().lower())
Score = Literal["auc", "average_precision", "accuracy", "precision", "recall", "f1", "log_loss", "rmse", "mae", "r2"]
_FITTING = "fitting"
_UNIT_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


def _window(value: Any) -> str | None:
    text = str(value).lower().replace(" ", "")
    if value is None or text == "all":
        return None
    found = re.fullmatch(r"(?P<count>\d*\.?\d+)(?P<unit>h(ours?)?|d(ays?)?|w(eeks?)?|y(ears?)?)", text)
    if found is None or not float(found["count"]):
        raise ValueError('expected hours, days, weeks or years, such as "90d", or "all"')
    return found["count"] + found["unit"][0]


def _column_types(value: Any) -> Any:
    """Take a list of COLUMN=TYPE, as the command line gives it, for a table."""
    if not isinstance(value, list):
        return value
    types = {}
    for text in value:
        column, _, kind = str(text).rpartition("=")
        if not column:
            raise ValueError("expected COLUMN=TYPE, such as floor=category")
        types[column] = kind
    return types


Threshold = Annotated[float | str, BeforeValidator(read_goal)]
Window = Annotated[str | None, BeforeValidator(_window)]
ColumnTypes = Annotated[dict[Name, ColumnType], BeforeValidator(_column_types)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class LayerSpec(_Strict):
    units: int = Field(ge=1, le=16_384)
    activation: Annotated[Activation, ANY_CASE] = "linear"


class Spec(_Strict):
    """None means that training chooses."""

    target: Annotated[Name | None, Option("the column to predict: a name, or a position from 1", "COLUMN")] = None
    task: Annotated[Task | None, Option("default: by the target")] = None
    positive: Annotated[Name | None, Option("the class whose probability a binary model gives", "CLASS")] = None
    id: Annotated[Name | None, Option("rows with one id are held out together", "COLUMN")] = None
    weight: Annotated[Name | None, Option("how much each row counts, in the fit and the scores", "COLUMN")] = None
    time: Annotated[Name | None, Option("judge on the latest rows by this column", "COLUMN")] = None
    no_time: Annotated[bool, Option("hold rows out at random, even if time matters")] = False
    window: Annotated[Window, Option("learn from the latest rows only: 90d, 12w, 2y; or all", "SPAN")] = None
    keep_wild_labels: Annotated[bool, Option("learn from labels that lie far beyond all the others")] = False
    drop: Annotated[Names, Option("leave a column out", "COLUMN")] = []
    types: Annotated[ColumnTypes, Option("number, category, boolean or date", "COLUMN=TYPE", flag="--type")] = {}
    missing: MissingWords = []
    as_written: Annotated[Names, Option("letter case tells its values apart, and NA is one", "COLUMN")] = []
    absolute_time: Annotated[bool, Option("use dates' place in time too")] = False
    timezone: TimeZone = None

    layers: list[LayerSpec] | None = Field(None, max_length=100)
    loss: Annotated[
        Annotated[RegressionLoss, ANY_CASE] | None, Option("for regression; default: by the target", group=_FITTING)
    ] = None
    dropout: float | None = Field(None, ge=0, lt=1)
    optimizer: Annotated[Literal["adamw", "adam", "sgd", "rmsprop"], ANY_CASE] = "adamw"
    learning_rate: float | None = Field(None, gt=0)
    batch_size: int | None = Field(None, ge=1)
    epochs: Annotated[int | None, Option("the most passes over the rows", "N", group=_FITTING)] = Field(None, ge=0)
    patience: int | None = Field(None, ge=1)
    seed: Annotated[int, Option("default 0", "N", group=_FITTING)] = Field(0, ge=0, lt=2**31)
    threshold: Annotated[Threshold | None, Option(f"default 0.5; {GOALS}", "GOAL", group=_FITTING)] = None

    floors: dict[Score, float] = {}

    init_from: Annotated[str | None, Option("start from a published model", "NAME[:VERSION]", group=_FITTING)] = None
    freeze: Annotated[bool, Option("keep the restored hidden layers fixed", group=_FITTING)] = False

    @property
    def window_seconds(self) -> float | None:
        if self.window is None:
            return None
        return float(self.window[:-1]) * _UNIT_SECONDS[self.window[-1]]

    def given(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults."""
        return self.model_dump(exclude_defaults=True)


def make_spec(path: Path | None, options: dict[str, Any], inherited: dict[str, Any] | None = None) -> Spec:
    """Lay options over a spec file, and that over what is inherited. Lists of columns, types and words add up."""
    try:
        given = Spec.model_validate(options).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise InputError(f"bad option {first_problem(error)}") from None
    settings = dict(inherited or {})
    for layer in (_read_spec(path), given):
        _drop_overruled(settings, layer)
        for key, value in layer.items():
            if key == "types":
                value = settings.get(key, {}) | value
            elif key in ("drop", "missing", "as_written"):
                value = list(dict.fromkeys([*settings.get(key, []), *value]))
            settings[key] = value
    return Spec.model_validate(settings)


def _drop_overruled(settings: dict[str, Any], layer: dict[str, Any]) -> None:
    """Take out the settings about time that a later layer contradicts."""
    wants_time = layer.get("time") or layer.get("window")
    if wants_time and layer.get("no_time"):
        raise InputError("--no-time cannot go with --time or --window")
    if wants_time:
        settings.pop("no_time", None)
    elif layer.get("no_time"):
        settings.pop("time", None)
        settings.pop("window", None)


def _read_spec(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Spec.model_validate(settings).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise InputError(f"the spec {path} has a bad setting: {first_problem(error)}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the spec {path}: {getattr(error, 'strerror', None) or error}") from None
