"""The sizes in `TrainingArguments`, and how the others follow when the batch changes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """All counts are for one device."""

    # The examples of an optimizer step, if the accumulation is to keep them.
    effective: int | None
    accumulation: int
    # Trainers such as GRPO's generate completions for several batches at once, in groups for each prompt.
    generated: int | None
    steps_per_generation: int | None

    @staticmethod
    def of(args: Any, effective: int | None) -> Recipe:
        steps = getattr(args, "steps_per_generation", None)
        generated = steps and steps * args.per_device_train_batch_size
        return Recipe(effective, args.gradient_accumulation_steps, generated, steps)

    def sizes(self, batch: int, processes: int) -> dict[str, int]:
        """The arguments that train with this batch."""
        accumulation = max(self.effective // batch, 1) if self.effective else self.accumulation
        sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
        if self.generated and self.steps_per_generation:
            steps = max(self.generated // batch, 1) if self.effective else self.steps_per_generation
            sizes |= {"steps_per_generation": steps, "generation_batch_size": batch * steps * processes}
        return sizes

    def limits(self, args: Any, gpus: int, multiple_of: int) -> dict[str, Any]:
        """The keywords that keep a search to the sizes which the trainer accepts."""
        if args.accelerator_config.split_batches:
            multiple_of = math.lcm(multiple_of, args.world_size)
        if self.effective:
            # The batch has to divide both.
            return {"effective_batch": math.gcd(self.effective, self.generated or 0) * gpus, "multiple_of": multiple_of}
        if self.steps_per_generation:
            multiple_of = math.lcm(multiple_of, filling(args.num_generations, self.steps_per_generation * gpus))
        return {"accumulation": self.accumulation, "multiple_of": multiple_of}


def evaluation_multiple(args: Any, gpus: int) -> int:
    group = getattr(args, "num_generations_eval", None) or getattr(args, "num_generations", None) or 1
    return math.lcm(filling(group, gpus), args.world_size if args.accelerator_config.split_batches else 1)


def filling(group: int, batches: int) -> int:
    """The smallest size of which so many batches hold whole groups."""
    return group // math.gcd(group, batches)


def write_arguments(args: Any, sizes: dict[str, int]) -> None:
    for name, size in sizes.items():
        setattr(args, name, size)
    # The trainer's constructor has put the old sizes in place of DeepSpeed's "auto".
    deepspeed = getattr(getattr(args, "hf_deepspeed_config", None), "config", {})
    batch, accumulation = args.per_device_train_batch_size, args.gradient_accumulation_steps
    for name, size in [
        ("train_micro_batch_size_per_gpu", batch),
        ("gradient_accumulation_steps", accumulation),
        ("train_batch_size", batch * accumulation * args.world_size),
    ]:
        if isinstance(deepspeed.get(name), int):
            deepspeed[name] = size


def write_trainer(trainer: Any, sizes: dict[str, int]) -> None:
    """Also where its constructor, or an earlier evaluation, has copied them."""
    write_arguments(trainer.args, sizes)
    trainer._train_batch_size = trainer.args.train_batch_size
    if hasattr(trainer, "_eval_dataloaders"):
        trainer._eval_dataloaders = {}
