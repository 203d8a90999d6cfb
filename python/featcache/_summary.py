"""Short descriptions of objects that hold many arrays."""

from dataclasses import fields
from typing import Any


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {_brief(rows)}' for name, rows in value.items())}}}"
    if hasattr(value, "dtype") and not hasattr(value, "stats"):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return str(value)


def summary(instance: Any) -> str:
    """Of a dataclass: a line for each field that holds anything, with arrays as their dtype and shape."""
    parts = {entry.name: vars(instance)[entry.name] for entry in fields(instance)}
    lines = [
        f"  {name}={text},\n" for name, part in parts.items() if (text := _brief(part)) not in ("None", "[]", "{}")
    ]
    return f"{type(instance).__name__}(\n{''.join(lines)})"
