"""Progress bars: on standard error, or as widgets in a notebook."""

import sys
from importlib.util import find_spec
from typing import Any

from tqdm import tqdm

TIME_ONLY = "{l_bar}{bar}| {elapsed}{postfix}"  # A format for a bar whose steps mean nothing to its reader.
_WATCHED_SECONDS = 0.1
_LOGGED_SECONDS = 10


def progress_bar(label: str, total: float, **settings: Any) -> tqdm[Any]:
    """Make a bar. One that goes to a log file gets few updates."""
    in_notebook = "ipykernel" in sys.modules
    if in_notebook and find_spec("ipywidgets") is not None:
        from tqdm.notebook import tqdm as widget

        return widget(desc=label, total=total, **settings)
    interval = _WATCHED_SECONDS if in_notebook or sys.stderr.isatty() else _LOGGED_SECONDS
    return tqdm(desc=label, total=total, mininterval=interval, maxinterval=60, dynamic_ncols=True, **settings)
