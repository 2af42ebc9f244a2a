"""Writes shapes given as Python values in the text form that the core parses."""

import json
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import UsageError

Shapes = str | Sequence[Any] | Mapping[str, Any]


def as_spec(shapes: Shapes | None) -> str | None:
    if shapes is None:
        return None
    if isinstance(shapes, Mapping):
        return json.dumps({name: value if isinstance(value, str) else group(value) for name, value in shapes.items()})
    if isinstance(shapes, str):
        return shapes or " "
    return ", ".join(map(group, shapes)) if is_nested(shapes) else group(shapes)


def is_nested(shapes: Any) -> bool:
    return isinstance(shapes, (list, tuple)) and bool(shapes) and isinstance(shapes[0], (list, tuple))


def group(shape: Any) -> str:
    if not isinstance(shape, (list, tuple)):
        raise UsageError(f"{shape!r} is not a shape; write a tuple such as (-1, 64, 256)")
    return f"({', '.join(map(dimension, shape))})"


def dimension(length: Any) -> str:
    if isinstance(length, numbers.Real) and not isinstance(length, bool):
        return str(int(float(length))) if float(length).is_integer() else repr(float(length))
    return str(length)
