"""How large an example or a batch is, along each axis of each field."""

import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# By the path to the field, and then the axis.
Extents = dict[tuple[Any, ...], int]
# Below this, what a collator returns holds no more tensors, and its objects may refer to each other.
DEEPEST_FIELD = 5
TextLength = Callable[[Any], int]


def is_numbers(value: Any) -> bool:
    """Whether it holds only numbers, flat lists of them and arrays, and so shows its size without a collator."""
    if isinstance(value, (Mapping, tuple)):
        return all(map(is_numbers, value.values() if isinstance(value, Mapping) else value))
    return value is None or hasattr(value, "shape") or isinstance(value, numbers.Number) or is_flat_list(value)


def is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and (not value or isinstance(value[0], numbers.Number))


def is_image(value: Any) -> bool:
    return hasattr(value, "getbands")


def extents(value: Any, text_length: TextLength = len, path: tuple[Any, ...] = ()) -> Extents:
    if hasattr(value, "shape") or is_image(value):
        return {(*path, axis): int(extent) for axis, extent in enumerate(getattr(value, "shape", None) or size(value))}
    if isinstance(value, bytes) or is_flat_list(value):
        return {(*path, 0): len(value)}
    if isinstance(value, str):
        return {(*path, 0): text_length(value)}
    if is_conversation(value):
        # Its messages become one text, so it is their sum that counts.
        return {(*path, 0): sum(map(text_length, texts_in(value)))}
    if len(path) >= DEEPEST_FIELD:
        return {}
    if isinstance(value, (tuple, list)):
        value = dict(enumerate(value))
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    inner = [extents(item, text_length, (*path, name)) for name, item in fields.items()]
    return {axis: extent for field in inner for axis, extent in field.items()}


def mask_counts(example: Any) -> Extents:
    """The real length of a row that is padded already, to which a collator or a model may cut it again."""
    mask = example.get("attention_mask") if isinstance(example, Mapping) else None
    if mask is None:
        return {}
    return {("tokens that are not padding", 0): int(mask.sum() if hasattr(mask, "sum") else sum(mask))}


def size(value: Any) -> tuple[int, ...]:
    return tuple(value.size) if is_image(value) else ()


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], Mapping) and {"role", "content"} <= set(value[0])


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def total(measured: Extents) -> int:
    """The number of values in all fields."""
    by_field: dict[tuple[Any, ...], int] = {}
    for axis, extent in measured.items():
        by_field[axis[:-1]] = by_field.get(axis[:-1], 1) * extent
    return sum(by_field.values())
