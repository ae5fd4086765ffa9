"""Weights that an ONNX file keeps in other files."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from denserve_serving.errors import LoadError, show
from denserve_serving.runtime.onnx_schema import proto


def inline_weights(model: proto.ModelProto, folder: Callable[[], Path] | None) -> None:
    """Read them into the model, so that onnxruntime opens no file. Each must lie inside the folder, links followed.

    `folder` is called only where there are any, since it may download them.
    """
    for tensor in _tensors(model):
        if tensor.data_location == proto.TensorProto.EXTERNAL:
            tensor.raw_data = _read(
                {entry.key: entry.value for entry in tensor.external_data}, folder() if folder else None
            )
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def _read(where: dict[str, str], folder: Path | None) -> bytes:
    location = where.get("location", "")
    name = show(location)
    outside = LoadError(f"its weights file {name} lies outside the version's folder")
    if folder is None:
        raise outside
    try:
        path = (folder / location).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise outside
        offset = int(where.get("offset", 0))
        length = int(where.get("length", -1))
        if not path.is_file() or offset + max(length, 0) > path.stat().st_size:
            raise LoadError(f"its weights file {name} is missing or cut short")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, ValueError, RuntimeError) as error:
        raise LoadError(f"its weights file {name} cannot be read: {type(error).__name__}") from None


def _tensors(message: Any) -> Iterator[proto.TensorProto]:
    """Yield every tensor at any depth: initializers, attributes, subgraphs and functions."""
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        items = [value] if hasattr(value, "ListFields") else value
        for item in items:
            if field.message_type.name == "TensorProto":
                yield item
            else:
                yield from _tensors(item)
