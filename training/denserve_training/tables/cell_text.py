"""Shows a column of any Arrow type as text."""

from typing import Any

import pyarrow as pa


def as_text(column: Any) -> Any:
    """Return any Arrow column as strings, with a null as an empty one."""
    if not pa.types.is_string(column.type):
        column = _cast_to_text(column)
    if column.null_count:
        return column.fill_null("")
    return column


def _cast_to_text(column: Any) -> Any:
    if not isinstance(column.type, pa.UuidType):
        try:
            return column.cast(pa.string())
        except pa.ArrowException:  # Lists, structs and raw bytes.
            pass
    return pa.chunked_array([[_cell_text(cell) for cell in column]], pa.string())


def _cell_text(cell: Any) -> str | None:
    value = _python_value(cell)
    if value is None:
        return None
    if isinstance(value, bytes):
        # Whatever its neighbours are, a cell reads the same.
        return value.decode(errors="backslashreplace")
    return str(value)


def _python_value(cell: Any) -> Any:
    try:
        return cell.as_py()
    except ValueError, OverflowError, LookupError, pa.ArrowException:
        pass  # Python has no nanoseconds, no year past 9999, and may not know the time zone.
    if isinstance(cell, pa.ExtensionScalar):
        return _python_value(cell.value)
    if isinstance(cell, pa.StructScalar):
        return {field.name: _python_value(cell[index]) for index, field in enumerate(cell.type)}
    if isinstance(cell, pa.ListScalar):
        return [_python_value(item) for item in cell.values]
    try:
        return cell.cast(pa.string()).as_py()
    except ValueError, pa.ArrowException:
        return getattr(cell, "value", None)
