from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from pydantic import ValidationError

from denserve_serving.errors import InputError, first_problem
from denserve_serving.settings import PREFIX, Settings


def configure(parser: ArgumentParser) -> None:
    for name, field in Settings.model_fields.items():
        if field.description is None:
            continue
        source = PREFIX + name.upper()
        if field.default not in (None, []):
            source += f"; default {field.default}"
        action: Any = "store"
        if field.annotation is bool:
            action = BooleanOptionalAction
        elif field.default == []:
            action = "append"
        text = f"{field.description} ({source})"
        parser.add_argument("--" + name.replace("_", "-"), action=action, default=SUPPRESS, help=text)


def run(arguments: Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    for name, value in given.items():
        if isinstance(value, list):
            given[name] = ",".join(value)
    try:
        settings = Settings(**given)
    except ValidationError as error:
        raise InputError(f"bad setting: {first_problem(error)}") from None
    from denserve_serving.http.server import serve

    serve(settings)
