"""The errors that users see. The service turns them into an HTTP status, and the command line into an exit status."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic_core import ValidationError


class DenserveError(Exception):
    """The message names the cause; `code` is stable, for programs."""

    code = "failed"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class InputError(DenserveError):
    """The fault lies with what the caller sent or asked for."""

    code = "invalid_input"


class UnreadableError(InputError):
    code = "unreadable"


class UnauthorizedError(InputError):
    code = "no_valid_key"


class ForbiddenError(InputError):
    code = "forbidden"


class NotFoundError(InputError):
    code = "not_found"


class TooLargeError(InputError):
    code = "too_large"


class RefusedError(DenserveError):
    """The gate would not let a version take traffic."""

    code = "refused"


class UnavailableError(DenserveError):
    code = "unavailable"


class BucketError(UnavailableError):
    """A bucket cannot be reached, or refuses. It is no `LoadError`, after which another version would be tried."""

    code = "bucket_failed"


class LoadError(DenserveError):
    """A file in the store cannot be served. Callers see the message, so it holds no path."""

    code = "load_failed"


def show(value: Any, limit: int = 60) -> str:
    """Write a user's value for a message: quoted, on one line, and cut short."""
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, str):
        quoted = json.dumps(value[:limit], ensure_ascii=not value[:limit].isprintable())
        if len(value) > limit:
            return quoted[:-1] + '..."'
        return quoted
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    text = str(value)
    if len(text) > limit:
        return text[:limit] + "..."
    return text


def show_all(values: Iterable[Any], most: int = 12) -> str:
    items = list(values)
    listed = ", ".join(map(show, items[:most]))
    if len(items) > most:
        return f"{listed} and {len(items) - most} more"
    return listed


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def first_problem(error: ValidationError) -> str:
    """Write a pydantic error as one line."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    text = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        text = "unknown key"
    if not place:
        return text
    return f"{place}: {text}"
