"""Finds the folders of a store that look meant to be served, and cannot be."""

from contextlib import suppress

from denserve_serving.errors import InputError, show_all
from denserve_serving.store.layout import DEPLOYMENT, Store, check_name, is_hidden


def unserved_folders(store: Store, served: set[str]) -> dict[str, str]:
    """Return, by its name, why each folder that is not empty holds no model."""
    found = {}
    for name in sorted(set(store.files.entries("").folders) - served):
        if not is_hidden(name) and (cause := _why_not(store, name)) is not None:
            found[name.encode(errors="replace").decode()] = cause
    return found


def _why_not(store: Store, name: str) -> str | None:
    try:
        check_name(name)
    except InputError as error:
        return str(error)
    with suppress(OSError):
        folders, files = store.files.entries(name)
        held = sorted(entry for entry in (*folders, *files) if not is_hidden(entry) and entry != DEPLOYMENT)
        if held and not store.versions(name):  # One may have come since the scan.
            return f"it has no version, a folder named by a whole number such as 1. It holds {show_all(held, 4)}"
    return None
