"""What commands print. Results go to standard output; progress and errors go to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any


def report(arguments: Namespace, value: Any, lines: Sequence[str]) -> None:
    """One JSON value with --json, and otherwise the lines."""
    print(json.dumps(value, indent=1) if arguments.json else "\n".join(map(plain, lines)))


def fail(arguments: Namespace, message: str, code: str) -> None:
    say(f"error: {message}")
    if getattr(arguments, "json", False):
        report(arguments, {"error": message, "code": code}, [])


def say(line: str) -> None:
    print(plain(line), file=sys.stderr, flush=True)


def plain(line: str) -> str:
    """Text from a user's file cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
