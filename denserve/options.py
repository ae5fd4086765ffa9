"""Options that several commands share."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from app.store.layout import DEFAULT_FOLDER, Store


def add_store_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        type=Path,
        metavar="DIR",
        default=os.environ.get("DENSERVE_MODELS") or None,
        help="the model store (DENSERVE_MODELS; default ./models)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def store_to_write(arguments: Namespace) -> Store:
    return Store(arguments.models or DEFAULT_FOLDER)
