"""Keeps the caller's random state."""

import contextlib
import functools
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
    """What sets it back to its present state, if it is a random generator."""
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    if isinstance(part, random.Random) and not isinstance(part, random.SystemRandom):
        return functools.partial(part.setstate, part.getstate())
    if isinstance(part, torch.Generator) or (numpy and isinstance(part, numpy.random.RandomState)):
        return functools.partial(part.set_state, part.get_state())
    if numpy and isinstance(part, numpy.random.Generator):
        return functools.partial(setattr, part.bit_generator, "state", part.bit_generator.state)
    return None


def parts_of(whole: Any) -> Iterator[Any]:
    """It, its attributes or items, and theirs."""
    seen, level = {id(whole)}, [whole]
    for _ in range(DEEPEST_PART):
        yield from level
        found = {id(part): part for owner in level for part in members(owner) if id(part) not in seen}
        seen.update(found)
        level = list(found.values())


def members(owner: Any) -> list[Any]:
    if isinstance(owner, (type, types.ModuleType, types.FunctionType)):
        return []
    if isinstance(owner, (list, tuple, dict)):
        return [] if len(owner) > MOST_PARTS else list(owner.values() if isinstance(owner, dict) else owner)
    return list(getattr(owner, "__dict__", {}).values())
