"""Adds options to a command's parser, from the records that declare them."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Collection
from typing import Any

from denserve_training.options import DeclaredOption, declared_options

FILE_HEADING = "the file (each is found from the file, unless given)"
TABLE_HELP = "a CSV, Excel, JSON or Parquet table; - for standard input"


def add_store_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--models", metavar="DIR", help="the model store: a folder or s3:// URL (DENSERVE_MODELS; default ./models)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def add_optional_table(parser: ArgumentParser, metavar: str, note: str) -> None:
    parser.add_argument("data", nargs="?", metavar=metavar, help=f"{TABLE_HELP}; {note}")


def add_log_option(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--prediction-log", metavar="DIR", help=purpose)


def add_options(parser: ArgumentParser, record: type, heading: str | None, without: Collection[str] = ()) -> None:
    """Add a record's options. Each gives None or the text that was typed, which the record itself checks."""
    groups: dict[str | None, Any] = {None: parser}
    for declared in declared_options(record):
        if declared.name in without:
            continue
        title = declared.option.group or heading
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        text = declared.option.help.replace("%", "%%")
        groups[title].add_argument(declared.flag, dest=declared.name, default=None, help=text, **_form(declared))


def given(arguments: Namespace, *records: type) -> dict[str, Any]:
    """Return the records' options as keywords for the Python API."""
    names = [declared.name for record in records for declared in declared_options(record)]
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name, None) is not None}


def _form(declared: DeclaredOption) -> dict[str, Any]:
    match declared.kind:
        case "switch":
            return {"action": "store_true"}
        case "yes or no":
            return {"action": BooleanOptionalAction}
        case "repeated":
            return {"action": "append", "metavar": declared.option.metavar}
    return {"choices": declared.choices or None, "metavar": declared.option.metavar}
