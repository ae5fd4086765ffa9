"""Sorts the keywords of the Python API into the records that declare them."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from denserve_serving.errors import InputError, first_problem
from denserve_training.options import Option
from denserve_training.spec import Spec
from denserve_training.tables.options import FileOptions

Percent = Annotated[float, BeforeValidator(lambda value: str(value).removesuffix("%")), Field(gt=0, le=100)]


class UnknownKeywordError(InputError, TypeError):
    pass


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class CanaryOptions:
    canary: Annotated[Percent | None, Option("give it this share of unpinned requests", "PERCENT")] = None
    shadow: Annotated[bool, Option("run it on copies of live traffic")] = False

    @model_validator(mode="after")
    def _check_one_role(self) -> Self:
        if self.canary is not None and self.shadow:
            raise ValueError("--canary cannot go with --shadow")
        return self


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class RolloutOptions(CanaryOptions):
    no_promote: Annotated[bool, Option("publish it, and leave it to `denserve promote`")] = False
    test: Annotated[Any, Option("labelled rows, new to both versions, for the gate", "FILE")] = None
    confirm: Annotated[str | None, Option("wait until this service answers with it, or else roll back", "URL")] = None
    confirm_timeout: Annotated[float, Option("default 30", "SECONDS")] = 30
    prune: Annotated[
        Annotated[int, Field(ge=1)] | None, Option("then prune to the newest N versions, even after a refusal", "N")
    ] = None

    @model_validator(mode="after")
    def _check_promoted(self) -> Self:
        if self.no_promote and (self.canary is not None or self.shadow):
            raise ValueError("--no-promote cannot go with --canary or --shadow")
        return self


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class SpecSources:
    """Where the settings that are not given as options come from."""

    spec: Annotated[Path | None, Option("layers and other settings; options overrule it", "FILE.toml")] = None
    like: Annotated[str | None, Option("reuse a version's spec, and read the table as it would", "NAME[:VERSION]")] = (
        None
    )


JOB_RECORDS: tuple[type, ...] = (SpecSources, Spec, RolloutOptions, FileOptions)


def keywords_of(record: type) -> list[str]:
    if record is Spec:
        return list(Spec.model_fields)
    return list(get_type_hints(record))


def check_keywords(given: dict[str, Any], *records: type) -> None:
    """Refuse a keyword that none of the records has."""
    known = [name for record in records for name in keywords_of(record)]
    for name in given:
        if name not in known:
            hint = "".join(f": did you mean {close}?" for close in get_close_matches(name, known, 1))
            raise UnknownKeywordError(f"there is no keyword {name}{hint}")


def pick(given: dict[str, Any], record: type) -> dict[str, Any]:
    """Return the values that belong to a record. None stands for a keyword that was left out."""
    return {name: given[name] for name in keywords_of(record) if given.get(name) is not None}


def build[Record](record: type[Record], given: dict[str, Any]) -> Record:
    try:
        return record(**pick(given, record))
    except ValidationError as error:
        raise InputError(f"bad option {first_problem(error)}") from None
