"""The lists in which a module, its metrics and its callbacks collect the outputs of an epoch's steps."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# By the owner's id, the attribute, and the keys below it. Metrics replace their lists, so a list's own id will not do.
Path = tuple[Any, ...]
# A longer list or dict holds outputs, and not further lists for them.
MOST_LOADERS = 64
DEEPEST_LIST = 4


def lists_of(owners: Iterable[Any]) -> dict[Path, list[Any]]:
    """Each comes before those inside it."""

    def inside(path: Path, value: Any) -> Iterator[tuple[Path, list[Any]]]:
        if type(value) is list:
            yield path, value
        if isinstance(value, (list, dict)) and len(path) < DEEPEST_LIST and len(value) <= MOST_LOADERS:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from inside((*path, key), item)

    found = (inside((id(owner), name), value) for owner in owners for name, value in vars(owner).items())
    return {path: items for lists in found for path, items in lists}


class Piles:
    """Remembers how long the lists of some owners are."""

    def __init__(self, owners: Iterable[Any]) -> None:
        self.owners = list(owners)
        self.lengths = {path: len(items) for path, items in lists_of(self.owners).items()}

    def grown(self) -> list[tuple[list[Any], int]]:
        """Those that are longer now, with their old lengths. One that is itself among the new items is left out."""
        found: dict[Path, tuple[list[Any], int]] = {}
        for path, items in lists_of(self.owners).items():
            is_new_item = path not in self.lengths and any(path[:end] in found for end in range(len(path)))
            if len(items) > self.lengths.get(path, 0) and not is_new_item:
                found[path] = items, self.lengths.get(path, 0)
        return list({id(items): (items, length) for items, length in found.values()}.values())

    def repeat_growth(self, times: int) -> None:
        for items, length in self.grown():
            added = items[length:]
            items.extend(copy_of(item) for _ in range(times) for item in added)

    def undo_growth(self) -> None:
        for items, length in self.grown():
            del items[length:]


def copy_of(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: copy_of(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copy_of, value))
    if hasattr(value, "detach"):
        return value.detach().clone()
    return value.copy() if type(value).__module__ == "numpy" else value
