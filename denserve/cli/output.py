"""What commands print. Results go to standard output; progress and errors go to standard error."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from denserve.messages import printable, say


def report(arguments: Namespace, value: Any, lines: Sequence[str]) -> None:
    """Print one JSON value with --json, and otherwise the lines."""
    text = "\n".join(map(printable, lines))
    if arguments.json:
        text = json.dumps(value, indent=1)
    with suppress(BrokenPipeError):  # The work is done, so the command keeps its exit status if nobody reads this.
        print(text, flush=True)


def fail(arguments: Namespace, message: str, code: str) -> None:
    """Print an error wherever it can still be written."""
    with suppress(OSError):
        say(f"error: {message}")
    if getattr(arguments, "json", False):
        with suppress(OSError):
            report(arguments, {"error": message, "code": code}, [])


def flush_or_discard() -> None:
    """Flush both streams, and discard what cannot be written, of which Python would complain as it exits."""
    for stream in (sys.stdout, sys.stderr):
        if stream is None:
            continue
        try:
            stream.flush()
        except OSError:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, stream.fileno())
            os.close(nowhere)
