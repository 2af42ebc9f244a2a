"""Keeps the caller's random state, and their place in open files."""

import contextlib
import functools
import inspect
import io
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

# Deep enough for the generator of a transform, in a list of them, in the dataset of a subset.
DEEPEST_PART = 7
# A longer list holds examples, and not the parts of a dataset.
MOST_PARTS = 256


@contextlib.contextmanager
def kept_random_state(*owners: Any) -> Iterator[None]:
    """That of Python, numpy and torch, and of the generators that `owners` have for themselves."""
    import torch

    numpy = sys.modules.get("numpy")
    restorers: list[Callable[[], object]] = [functools.partial(random.setstate, random.getstate())]
    if numpy:
        restorers.append(functools.partial(numpy.random.set_state, numpy.random.get_state()))
    own = [restorer for part in parts_of(owners) if (restorer := restorer_of(part))]
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices=list(gpus)):
            yield
    finally:
        for restore in [*own, *restorers]:
            restore()


def restorer_of(part: Any) -> Callable[[], object] | None:
    """What sets it back to its present state, if it is a random generator or a file that is being read."""
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    if isinstance(part, random.Random) and not isinstance(part, random.SystemRandom):
        return functools.partial(part.setstate, part.getstate())
    if isinstance(part, torch.Generator) or (numpy and isinstance(part, numpy.random.RandomState)):
        return functools.partial(part.set_state, part.get_state())
    if numpy and isinstance(part, numpy.random.Generator):
        return functools.partial(setattr, part.bit_generator, "state", part.bit_generator.state)
    if isinstance(part, io.IOBase) and not part.closed and part.seekable() and not part.writable():
        # A text file does not tell its place in the middle of a loop over it.
        with contextlib.suppress(OSError):
            return functools.partial(seek_if_open, part, part.tell())
    return None


def seek_if_open(file: Any, place: int) -> None:
    if not file.closed:
        file.seek(place)


def parts_of(whole: Any) -> Iterator[Any]:
    """It, its attributes or items, and theirs."""
    seen, level = {id(whole)}, [whole]
    for _ in range(DEEPEST_PART):
        yield from level
        found = {id(part): part for owner in level for part in members(owner) if id(part) not in seen}
        seen.update(found)
        level = list(found.values())


def members(owner: Any) -> list[Any]:
    if isinstance(owner, (type, types.ModuleType)):
        return []
    if isinstance(owner, types.FunctionType):
        # Its closure, and the global variables that it names.
        with contextlib.suppress(ValueError):
            variables = inspect.getclosurevars(owner)
            return [*variables.nonlocals.values(), *variables.globals.values()]
        return []
    if isinstance(owner, types.MethodType):
        return [owner.__self__, owner.__func__]
    if isinstance(owner, functools.partial):
        return [owner.func, owner.args, owner.keywords]
    if isinstance(owner, (list, tuple, dict)):
        return [] if len(owner) > MOST_PARTS else list(owner.values() if isinstance(owner, dict) else owner)
    methods = [getattr(type(owner), name, None) for name in ("__getitem__", "__iter__", "__call__")]
    attributes = list(getattr(owner, "__dict__", {}).values())
    return [*attributes, *(method for method in methods if isinstance(method, types.FunctionType))]
