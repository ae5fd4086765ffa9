"""Words messages for their reader. They are written with the command line's flags, and Python callers get keywords."""

import json
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from denserve_training.options import DeclaredOption

_on_command_line = ContextVar("on_command_line", default=False)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# A quoted value is the user's own text, and stays as it is even if it looks like a flag.
_FLAG = re.compile(rf"{_QUOTED}|(?<![\w-])(?P<flag>--[a-z][a-z-]*)(?: (?P<next>{_QUOTED}|'[^']*'|[\w=]+|[.,]))?")


class DataWarning(UserWarning):
    """Rows were answered, but hold something unlike what the model was trained on."""


@contextmanager
def on_command_line() -> Iterator[None]:
    """Leave flags as they are in the messages of the Python API."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


@contextmanager
def worded_errors() -> Iterator[None]:
    """Word the message of any error of denserve's that passes through."""
    from denserve_serving.errors import DenserveError

    try:
        yield
    except DenserveError as error:
        error.args = (word(str(error)),)
        raise


def word(message: str) -> str:
    if _on_command_line.get():
        return message
    return _FLAG.sub(_as_keyword, message)


def say(line: str) -> None:
    """Write a line of progress to standard error."""
    print(printable(word(line)), file=sys.stderr, flush=True)


def warn(messages: list[str]) -> None:
    """Raise each as a DataWarning, at the line that called the Python API."""
    for message in messages:
        warnings.warn(word(message), DataWarning, stacklevel=3)


def printable(line: str) -> str:
    """Escape control characters, so that text from a user's file cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def _as_keyword(found: re.Match[str]) -> str:
    flag = found["flag"] or ""
    following = found["next"]
    rest = f" {following}" if following else ""
    options = _options_by_flag()
    if flag not in options:
        negated = options.get(flag.replace("--no-", "--"))
        return f"{negated.name}=False{rest}" if negated else found[0]
    option = options[flag]
    if option.kind in ("switch", "yes or no"):
        return f"{option.name}=True{rest}"
    value = _value(option, following or "")
    if value is None:
        return f"{option.name}={rest}"
    return f"{option.name}={value}"


def _value(option: DeclaredOption, text: str) -> str | None:
    """Write what follows a flag as Python, or return None if it is only the next word of the sentence."""
    if text.startswith('"') or text.isdecimal() or text.isupper():
        return text
    if option.name == "types" and "=" in text:
        column, _, kind = text.partition("=")
        return f'{{{column}: "{kind}"}}'
    if text in option.choices or (text and option.name == "as_written"):
        return json.dumps(shlex.split(text)[0], ensure_ascii=False)
    return None


@cache
def _options_by_flag() -> dict[str, DeclaredOption]:
    from denserve.options import JOB_RECORDS
    from denserve_training.options import declared_options

    return {option.flag: option for record in JOB_RECORDS for option in declared_options(record)}
