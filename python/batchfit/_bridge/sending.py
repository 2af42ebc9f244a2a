"""Sends the caller's model and callables to a worker. The worker's twin.py reads what is written here."""

import base64
import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .command import bytes_in
from .errors import UsageError
from .footprint import held_bytes
from .shelf import Shelf

# Gives what is sent in place of an object, which is mostly the object itself.
StandIn = Callable[[Any], Any]


def import_path() -> list[str]:
    """Where the worker finds what is pickled by name."""
    return [os.path.abspath(folder) for folder in sys.path]


@contextlib.contextmanager
def sent(
    parts: Mapping[str, Any], options: Mapping[str, Any], stand_in: StandIn | None = None
) -> Iterator[dict[str, Any]]:
    """The job's fields that hold `parts`. Meanwhile their tensors leave the GPU, if the twin needs the room."""
    if not parts:
        yield {"path": import_path()}
        return
    with tempfile.TemporaryDirectory(prefix="batchfit-") as folder, Shelf(os.path.join(folder, "tensors")) as shelf:
        pickled, devices = pickle(parts, shelf, stand_in)
        fields = {"path": import_path(), "pickled": pickled, "stored": shelf.path, "is_spread": len(devices) > 1}
        is_on_host = str(options.get("device")) == "cpu"
        # A trainer's real run goes on in this process. The default budget has left out what that holds already.
        if "loop" in parts and (options.get("host_memory") or (is_on_host and options.get("memory"))):
            fields["callers_bytes"] = held_bytes(entry.storage for entry in shelf.entries.values())
        if not is_on_host:
            shelf.make_room(bytes_in(options.get("memory")))
        yield fields


def pickle(parts: Mapping[str, Any], shelf: Shelf, stand_in: StandIn | None) -> tuple[str, set[Any]]:
    """Lambdas, closures and what a notebook defines go by value. Also returns the devices that hold the model.

    Weights go as their shapes alone. Other tensors, quantised weights among them, go whole by way of the shelf.
    """
    import cloudpickle

    torch, model = sys.modules.get("torch"), parts.get("model")
    models_weights = (
        {id(each): each for each in model.parameters()} if torch and isinstance(model, torch.nn.Module) else {}
    )
    # On meta are those that `device_map` left on the host or a disk, unless all are.
    devices = {weight.device for weight in models_weights.values()}
    # Held, so that no id is used again.
    weights: dict[int, tuple[int, Any]] = {}
    # transformers' models, whose constructors tell a table of that library which outputs they can record.
    recorders: list[Any] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> Any:
            if stand_in and (other := stand_in(value)) is not value:
                return "stand-in", other
            if torch is None:
                return None
            is_dense_weight = type(value) is torch.nn.Parameter and value.layout == torch.strided
            if is_dense_weight and value.is_floating_point() and not value.is_meta:
                if id(value) not in weights:
                    weights[id(value)] = len(weights), value
                    shelf.note_twin(value.untyped_storage(), value.numel() * value.element_size())
                    if value.device.type != "cpu" and not models_weights:
                        devices.add(value.device)
                shape = torch.empty_like(value.detach(), device="meta")
                key = weights[id(value)][0]
                return "weight", key, str(value.device), shape, value.requires_grad, id(value) in models_weights
            if type(value) in (torch.storage.TypedStorage, torch.UntypedStorage):
                is_typed = type(value) is torch.storage.TypedStorage
                storage = value._untyped_storage if is_typed else value
                if storage.nbytes() > 0:
                    shelf.note_twin(storage, storage.nbytes())
                    offset, dtype = shelf.put(storage), value.dtype if is_typed else None
                    return "storage", offset, str(storage.device), storage.nbytes(), dtype
            return None

        def reducer_override(self, value: Any) -> Any:
            if getattr(type(value), "_can_record_outputs", None):
                recorders.append(value)
            if type(value).__name__ == "CompileableContextVar":
                # The hooks that transformers adds to record outputs have to find the worker's own.
                library = sys.modules[type(value).__module__]
                return getattr, (library, next(name for name, each in vars(library).items() if each is value))
            # torch's own way would turn a subclass, such as bitsandbytes' weights, into a plain Parameter.
            if torch and type(value).__reduce_ex__ is torch.nn.Parameter.__reduce_ex__:
                arguments = type(value), value.data, value.requires_grad
                return weight_of, arguments, vars(value), None, None, set_attributes
            return super().reducer_override(value)

    stream = io.BytesIO()
    try:
        pickler = Pickler(stream)
        pickler.dump(dict(parts))
        pickler.dump(list(recorders))
    except UsageError:
        raise
    except Exception as error:
        what, remedy = (
            ("the trainer", "take that object off it or its callbacks for this call, or search with find_command")
            if "loop" in parts
            else ("the model or a callable", "give a function that builds the model, and opens what it needs itself")
        )
        problem = f"{type(error).__name__}: {error}"
        raise UsageError(f"{what} cannot be sent to a worker process ({problem}); {remedy}") from error
    return base64.b64encode(stream.getvalue()).decode(), devices


def weight_of(kind: Any, data: Any, requires_grad: bool) -> Any:
    import torch

    return torch.Tensor._make_subclass(kind, data, requires_grad)


def set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    vars(owner).update(attributes)
