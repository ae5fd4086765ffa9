"""How much work one request may do where it is running."""

from collections.abc import Callable
from dataclasses import dataclass

from denserve_serving.errors import DenserveError

# Reading this much text cell by cell, in Python, takes a few milliseconds at worst.
LOOP_BYTES = 8 << 10


class NeedsThread(Exception):
    """The work is too slow for the event loop, and should start again on a thread."""


def abandoned_error() -> DenserveError:
    return DenserveError("the caller has gone", "abandoned")


@dataclass(frozen=True, slots=True)
class Allowance:
    on_loop: bool = False
    is_abandoned: Callable[[], bool] = lambda: False

    def check(self, size_bytes: int = 0) -> None:
        """Raise if the caller has gone, or if reading so much text cell by cell would hold up the loop."""
        if self.on_loop and size_bytes > LOOP_BYTES:
            raise NeedsThread
        if self.is_abandoned():
            raise abandoned_error()


ON_LOOP = Allowance(on_loop=True)
UNLIMITED = Allowance()
