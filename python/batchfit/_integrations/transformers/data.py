"""Reads a trainer's data through its own loaders, on a copy of it that leaves it as it was."""

from __future__ import annotations

import copy
import functools
from dataclasses import dataclass
from typing import Any

from ..._bridge.errors import UsageError
from ..extents import TextLength
from ..loaders import Source, batch_size_of
from ..random import kept_random_state
from .sizes import Recipe, write_trainer

REMEDY = "give the trainer a dataset that holds the longest examples for this call, and the stream afterwards"
# Two sizes at which a loader is made, to see that it follows them.
PROBES = (2, 6)


@dataclass(frozen=True)
class Data:
    """A source is None where the caller gave a length in place of data."""

    training: Source | None
    # By the names of the datasets, or under None if there is only one. Empty if nothing is evaluated.
    evaluation: dict[str | None, Source | None]
    # The examples of a training batch for each unit of the size. A subclass may load several views of each.
    rows_per_size: int = 1


def read_data(trainer: Any) -> Data:
    if trainer.train_dataset is None:
        raise UsageError("the trainer has no train_dataset; give it one, or size inference with find")
    datasets = trainer.eval_dataset
    names = list(datasets) if isinstance(datasets, dict) else [] if datasets is None else [None]
    shared = {id(trainer), id(trainer.accelerator), *map(id, datasets_of(trainer))}

    def source(loader: Any) -> Source:
        return Source.of(loader, lambda value: id(value) in shared, REMEDY, token_count(trainer))

    with kept_random_state(trainer.train_dataset, datasets):
        training, rows = following(trainer, "get_train_dataloader", "per_device_train_batch_size")
        loaders = {
            name: following(trainer, "get_eval_dataloader", "per_device_eval_batch_size", name) for name in names
        }
    if any(rows != 1 for _, rows in loaders.values()):
        raise does_not_follow("get_eval_dataloader", "per_device_eval_batch_size")
    return Data(source(training), {name: source(loader) for name, (loader, _) in loaders.items()}, rows)


def datasets_of(trainer: Any) -> list[Any]:
    wholes = [trainer.train_dataset, trainer.eval_dataset]
    return [*wholes, *(part for whole in wholes if isinstance(whole, dict) for part in whole.values())]


def following(trainer: Any, method: str, argument: str, name: str | None = None) -> tuple[Any, int]:
    """The loader that the method makes, and its examples for each unit of the size."""
    per_size = set()
    for size in PROBES:
        twin = probe_of(trainer, size)
        loader = getattr(twin, method)(*([] if name is None else [name]))
        batches_at_once = getattr(twin.args, "steps_per_generation", None) if "train" in method else None
        per_size.add((batch_size_of(loader) or 0) / (size * max(twin.args.n_gpu, 1) * (batches_at_once or 1)))
    rows_per_size = per_size.pop()
    if per_size or rows_per_size < 1 or not rows_per_size.is_integer():
        raise does_not_follow(method, argument)
    return loader, int(rows_per_size)


def probe_of(trainer: Any, size: int) -> Any:
    twin = copy.copy(trainer)
    twin.args, twin.accelerator = copy.copy(trainer.args), copy.copy(trainer.accelerator)
    twin.args.hf_deepspeed_config = None
    twin.accelerator.dataloader_config = copy.copy(trainer.accelerator.dataloader_config)
    # A prepared loader is one rank's share, and is remembered.
    twin.accelerator.prepare = twin.accelerator.prepare_data_loader = lambda loader, *_, **__: loader
    sizes = Recipe.of(trainer.args, None).sizes(size, trainer.args.world_size)
    if "generation_batch_size" in sizes:
        sizes["generation_batch_size"] = trainer.args.generation_batch_size
    write_trainer(twin, {**sizes, "per_device_eval_batch_size": size})
    return twin


def does_not_follow(method: str, argument: str) -> UsageError:
    return UsageError(
        f"the batch size of the trainer's {method}() does not follow args.{argument}, so no size would reach it; "
        "make the loader with that size, or search your script with find_command"
    )


def token_count(trainer: Any) -> TextLength:
    """For batches that are still text, as GRPO's prompts are. The tokenizer is copied when it is first needed."""
    processor = getattr(trainer, "processing_class", None)
    tokenizer: Any = getattr(processor, "tokenizer", processor)
    own_tokenizer = functools.cache(lambda: copy.deepcopy(tokenizer))
    return (lambda text: len(own_tokenizer().tokenize(text))) if hasattr(tokenizer, "tokenize") else len
