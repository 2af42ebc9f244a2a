"""Finds the loaders that a Lightning run will use, and the way in which a size reaches them."""

from __future__ import annotations

import copy
import functools
from dataclasses import dataclass
from typing import Any

from ..._bridge.errors import UsageError
from ..loaders import batch_size_of


@dataclass(frozen=True)
class Feed:
    """The loaders of training or of validation."""

    loaders: list[Any]
    size: int
    # The owner's attribute that sets the size of the loaders which it makes.
    attribute: str | None = None
    # The run will use these very objects, so they can be changed.
    is_stored: bool = False
    # The size is so many times the attribute, as when validation takes twice the training batch.
    times: int = 1

    @property
    def is_fixed(self) -> bool:
        return self.attribute is None and not self.is_stored

    def follows(self, other: Feed) -> bool:
        """Whether a size that is set for the other is this one's too."""
        if self.is_stored:
            return any(loader is each for loader in self.loaders for each in other.loaders)
        return self.attribute is not None and self.attribute == other.attribute

    def resize(self, owner: Any, size: int) -> None:
        if self.attribute:
            write(owner, self.attribute, size // self.times)
        for loader in self.loaders if self.is_stored else ():
            loader.batch_sampler.batch_size = size
            # A DataLoader refuses this assignment, lest its sampler be forgotten.
            if loader.batch_size is not None:
                vars(loader)["batch_size"] = size


def read(owner: Any, name: str) -> Any:
    return getattr(owner, name, None) or getattr(owner, "hparams", {}).get(name)


def write(owner: Any, name: str, size: int) -> None:
    is_hyperparameter = name in getattr(owner, "hparams", {})
    if is_hyperparameter:
        owner.hparams[name] = size
    if hasattr(owner, name) and not (is_hyperparameter and getattr(owner, name) == size):
        try:
            setattr(owner, name, size)
        except AttributeError:
            raise UsageError(f"{type(owner).__name__}.{name} cannot be set; make it a plain attribute") from None


def uncompiled(module: Any) -> Any:
    return getattr(module, "_orig_mod", module)


def layered_copy(owner: Any) -> Any:
    """Shares tensors and data with it, but no list, dict or layer, which `setup` may change."""
    twin = copy.copy(owner)
    vars(twin).update({name: copy.copy(item) for name, item in vars(twin).items() if isinstance(item, (dict, list))})
    layers = vars(twin).get("_modules", {})
    layers.update({name: layered_copy(layer) for name, layer in layers.items() if layer is not None})
    return twin


def given(loaders: Any, hook: str) -> Feed:
    """Loaders that the caller holds."""
    listed = list(loaders) if isinstance(loaders, (list, tuple)) else [loaders]
    if hook == "train_dataloader" and len(listed) != 1 or not all(hasattr(each, "collate_fn") for each in listed):
        raise UsageError(f"{hook} must be one torch DataLoader; search anything else with find and its make_batch")
    sizes = list(map(batch_size_of, listed))
    if None in sizes:
        raise UsageError(f"the loader of {hook} has no batch size to set; make it with batch_size=, or a BatchSampler")
    return Feed(listed, max(size or 0 for size in sizes), is_stored=True)


class Owner:
    """A datamodule or a module that makes loaders. It is asked by way of copies, and so stays as it is."""

    def __init__(self, original: Any, trainer: Any, attributes: list[str]) -> None:
        self.original, self.trainer = original, trainer
        self.attributes = [name for name in attributes if isinstance(read(original, name), int)]
        # Each attribute has another size there, which no loader has by chance.
        first = max([read(original, name) for name in self.attributes], default=0) + 1
        self.probes = {name: first + place for place, name in enumerate(self.attributes)}
        self.probed: Any = None

    @functools.cached_property
    def ready(self) -> Any:
        """A copy that is set up."""
        self.copy({}).prepare_data()
        return self.set_up({})

    def copy(self, sizes: dict[str, int], of: Any = None) -> Any:
        twin = layered_copy(self.original if of is None else of)
        vars(twin)["_trainer" if "_trainer" in vars(twin) else "trainer"] = self.trainer
        for name, size in sizes.items():
            write(twin, name, size)
        return twin

    def set_up(self, sizes: dict[str, int]) -> Any:
        twin = self.copy(sizes)
        twin.setup("fit")
        return twin

    def feed(self, hook: str) -> Feed | None:
        """None if the owner has no such loader."""
        is_own = hook in vars(self.original) or getattr(type(self.original), hook).__qualname__ != f"DataHooks.{hook}"
        loaders = getattr(self.ready, hook)() if is_own else None
        if loaders is None or (isinstance(loaders, (list, tuple)) and not loaders):
            return None
        usual = given(loaders, hook)
        # `setup` may load much, so it is run again only for loaders that do not follow without it.
        other = given(getattr(self.copy(self.probes, of=self.ready), hook)(), hook)
        if other.size == usual.size:
            self.probed = self.probed or self.set_up(self.probes)
            other = given(getattr(self.probed, hook)(), hook)
        if all(loader is again for loader, again in zip(usual.loaders, other.loaders, strict=False)):
            # The attribute from which it was made is kept true.
            made_from = [name for name in self.attributes if read(self.original, name) == usual.size]
            attribute = made_from[0] if made_from and hook == "train_dataloader" else None
            return Feed(usual.loaders, usual.size, attribute, is_stored=True)
        for name, size in self.probes.items():
            times = max(usual.size // read(self.original, name), 1) if hook == "val_dataloader" else 1
            if set(map(batch_size_of, other.loaders)) == {size * times}:
                return Feed(usual.loaders, usual.size, name, times=times)
        if other.size != usual.size:
            raise UsageError(
                f"{type(self.original).__name__}.{hook}() works its batch size out from {' or '.join(self.probes)}; "
                "give it an attribute that is the size itself, and name that in train_attribute or eval_attribute"
            )
        return Feed(usual.loaders, usual.size)
