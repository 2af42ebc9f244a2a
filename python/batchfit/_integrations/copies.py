"""Copies of a trainer's objects: for the worker, and for uses that must leave the originals as they were."""

import io
import os
import pickle
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

from .._bridge.errors import UsageError
from .._bridge.sending import set_attributes

LOCK, REENTRANT_LOCK = type(threading.Lock()), type(threading.RLock())
FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)


class Made:
    """Is unpickled as `make(*arguments)`, which is then given the `attributes`."""

    def __init__(self, make: Callable[..., Any], *arguments: Any, attributes: dict[str, Any] | None = None) -> None:
        self.make, self.arguments, self.attributes = make, arguments, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return self.make, self.arguments, self.attributes, None, None, set_attributes


def blank(kind: type[Any]) -> Any:
    return object.__new__(kind)


class StandIns:
    """Gives what is pickled in place of an object: what it was told, or a part that works where the object cannot."""

    def __init__(self, told: Iterable[tuple[Any, Any]] = ()) -> None:
        # The originals are held, so that no id is used again.
        self.known = {id(original): (original, other) for original, other in told if original is not None}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self.known:
            other = self.by_kind(value)
            if other is value:
                return value
            self.known[id(value)] = value, other
        return self.known[id(value)][1]

    def by_kind(self, value: Any) -> Any:
        import torch

        kind = type(value)
        if kind in (LOCK, REENTRANT_LOCK):
            return Made(new_lock, kind is REENTRANT_LOCK)
        if kind in FILES and (value.closed or value.writable()):
            return Made(open, os.devnull, "w" if kind is io.TextIOWrapper else "wb")
        if kind.__name__ == "AcceleratedOptimizer":
            return Made(same, value.optimizer)
        if issubclass(kind, torch.optim.Optimizer):
            # torch pickles only three attributes, which loses those of a subclass. A schedule has replaced `step`.
            return Made(blank, kind, attributes={name: item for name, item in vars(value).items() if name != "step"})
        if kind.__name__ == "ConvertOutputsToFp32":
            # accelerate's wrapper of a forward under autocast, which refuses to be pickled.
            return Made(kind, value.model_forward)
        return value


def same(value: Any) -> Any:
    return value


def new_lock(is_reentrant: bool) -> Any:
    return threading.RLock() if is_reentrant else threading.Lock()


def is_tokenizer(value: Any) -> bool:
    """Or a processor. They are large, and a trial has no need of its own."""
    return any(kind.__name__ in ("PreTrainedTokenizerBase", "ProcessorMixin") for kind in type(value).__mro__)


def private_copy(original: Any, is_shared: Callable[[Any], bool]) -> Any:
    """A copy down to the variables of closures, in which models, arrays and what `is_shared` are the originals."""
    import cloudpickle
    import numpy
    import torch

    # Unpickling a class would set its methods anew.
    always_shared = (type, types.ModuleType, torch.nn.Module, torch.Tensor, numpy.ndarray)
    shared: list[Any] = []
    stand_in = StandIns()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> Any:
            if issubclass(type(value), always_shared) or is_shared(value):
                shared.append(value)
                return len(shared) - 1
            other = stand_in(value)
            return None if other is value else [other]

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            return key[0] if isinstance(key, list) else shared[key]

    stream = io.BytesIO()
    try:
        Pickler(stream).dump(original)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"a {type(original).__name__} cannot be copied for trials ({error}); let it open that object when it "
            "first needs it, or search your script with find_command"
        ) from error
    stream.seek(0)
    return Unpickler(stream).load()
