"""Trials in the worker. Each calls the trainer's own `train`, on the hardest batches, and stops it early."""

from __future__ import annotations

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._batching.parts import is_about_size, tensors_of
from ..bench import APPARENT_STEPS, Bench, Stopwatch, before_evaluation
from ..coupling import refuse_coupling
from ..examples import Examples
from ..loaders import Source
from .data import Data
from .evaluation import Pile, longest_generations
from .making import Copied, FromArguments
from .sizes import Recipe


class Ended(BaseException):
    """Leaves `train` before the hooks at its end, which save, upload and announce."""


@dataclass(frozen=True)
class Setup:
    maker: Copied | FromArguments
    data: Data
    recipe: Recipe
    # Under DataParallel, the first GPU holds the inputs and the outputs of so many.
    gathers: int = 1
    keeps_outputs: bool = False

    @contextlib.contextmanager
    def trainer(self, bench: Bench, size: int, eval_size: int = 1) -> Iterator[Any]:
        sizes = {**self.recipe.sizes(size, 1), "per_device_eval_batch_size": eval_size}
        source = or_made_up(self.data.training, bench)
        with tempfile.TemporaryDirectory() as folder, longest_generations(), self.holding(bench):
            trainer = self.maker.make(bench, folder, sizes)
            rows = sizes.get("generation_batch_size", size) * self.data.rows_per_size
            trainer.args.max_steps = max(APPARENT_STEPS, trainer.args.max_steps)
            batches = trainer.args.max_steps * sizes["gradient_accumulation_steps"]
            trainer._train_batch_size = size
            loader = source.loader(rows, batches, alike=sizes["gradient_accumulation_steps"])
            trainer.get_train_dataloader = lambda: trainer.accelerator.prepare(loader)
            if "generation_batch_size" in sizes:
                # In the real run a group may span several ranks.
                trainer.num_generations = math.gcd(trainer.num_generations, rows)
                trainer.num_generations_eval = math.gcd(getattr(trainer, "num_generations_eval", 1), eval_size)
            if trainer.accelerator.scaler:
                # It holds nothing, and would skip the steps that make the optimizer's state.
                trainer.accelerator.scaler._enabled = False
            try:
                yield trainer
            finally:
                if hook := getattr(trainer, "neftune_hook_handle", None):
                    hook.remove()
                trainer.accelerator.free_memory()

    @contextlib.contextmanager
    def holding(self, bench: Bench) -> Iterator[None]:
        """Keeps what the model took and gave until it is next called, where the real run holds more than a trial."""
        import torch

        held: list[Any] = []

        def hold(model: Any, args: Any, kwargs: Any, output: Any) -> None:
            tensors = tensors_of([args, kwargs, output]) if self.gathers > 1 else []
            held[:] = [torch.cat([tensor.detach()] * self.gathers) for tensor in tensors]
            held.append(output if self.keeps_outputs else None)

        if self.gathers == 1 and not self.keeps_outputs:
            yield
            return
        with bench.model.register_forward_pre_hook(lambda *_: held.clear()):
            with bench.model.register_forward_hook(hold, with_kwargs=True):
                yield


def or_made_up(source: Source | None, bench: Bench) -> Source:
    made_up = Source([Examples([None], [], [None], 1)], lambda rows: bench.made_up_batch(len(rows)))
    return (source or made_up).for_trial(bench)


def train(
    trainer: Any, bench: Bench, steps: int, then: Callable[[], None] = lambda: None, rounds: int = 1
) -> list[float]:
    """Each round runs so many optimizer steps, and `then` inside the loop, as evaluation is. Returns their times."""
    from transformers import TrainerCallback

    watch = Stopwatch(bench)
    accumulation = trainer.args.gradient_accumulation_steps
    generates = hasattr(trainer, "_buffered_inputs")
    if steps > 0 and accumulation > 2 and not generates:
        skip_middle_batches(trainer, accumulation)

    class Stop(TrainerCallback):  # type: ignore[misc]
        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if steps == 0:
                then()
                raise Ended
            watch.start()

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            watch.stop(accumulation if generates else min(accumulation, 2))
            if state.global_step % steps == 0:
                then()
            if state.global_step >= steps * rounds:
                raise Ended
            # Completions may last for many steps, and the next are generated beside the optimizer's state.
            if generates and trainer.args.steps_per_generation * trainer.num_iterations > accumulation:
                trainer._buffered_inputs = None
            self.on_substep_end(args, state, control)

        def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_save = control.should_evaluate = control.should_log = False
            control.should_training_stop = control.should_epoch_stop = False

    trainer.add_callback(Stop())
    with contextlib.suppress(Ended):
        trainer.train()
        raise RuntimeError("the trainer's train() returned before its steps had run")
    return watch.times


def skip_middle_batches(trainer: Any, accumulation: int) -> None:
    """All of a step's batches are loaded at once, as in the real run, but the first and the last show its memory."""
    step = trainer.training_step
    losses: list[Any] = []

    @functools.wraps(step)
    def first_and_last(*args: Any, **kwargs: Any) -> Any:
        if len(losses) == accumulation:
            losses.clear()
        losses.append(step(*args, **kwargs) if len(losses) in (0, accumulation - 1) else losses[0])
        return losses[-1]

    trainer.training_step = first_and_last


@dataclass(frozen=True)
class Training:
    setup: Setup

    def __call__(self, bench: Bench) -> list[float]:
        with self.setup.trainer(bench, bench.size) as trainer:
            return train(trainer, bench, or_made_up(self.setup.data.training, bench).steps_for(bench.steps, bench.size))


@dataclass(frozen=True)
class Evaluation:
    setup: Setup
    training_size: int

    def __call__(self, bench: Bench) -> list[float]:
        size, steps, rounds = before_evaluation(bench, self.training_size)
        with self.setup.trainer(bench, size, bench.size) as trainer:
            train(trainer, bench, steps, then=lambda: self.evaluate(trainer, bench), rounds=rounds)
        return []

    def evaluate(self, trainer: Any, bench: Bench) -> None:
        from transformers import TrainerCallback

        sources, pile = self.setup.data.evaluation, Pile(trainer.args.eval_accumulation_steps)
        left = [0]

        def loader(eval_dataset: Any = None) -> Any:
            source = or_made_up(sources[eval_dataset if isinstance(eval_dataset, str) else None], bench)
            left[0] = source.evaluation_batches(bench.steps, bench.size)
            pile.expect(source.count, bench.size, left[0])
            return trainer.accelerator.prepare(source.loader(bench.size, left[0]))

        class Count(TrainerCallback):  # type: ignore[misc]
            def on_prediction_step(self, *_: Any, **__: Any) -> None:
                left[0] -= 1

        trainer.add_callback(Count())
        trainer.get_eval_dataloader = loader
        bench.measure_from_here()
        for name in sources:
            left[0] = -1
            try:
                with pile.growing():
                    trainer.evaluate(*([] if name is None else [name]))
            except Exception as error:
                # Metrics may well refuse a random model's answers to one example. The batch is over by then.
                if left[0] != 0 or is_about_size(error):
                    raise
        trainer.remove_callback(Count)


@dataclass(frozen=True)
class CouplingCheck:
    setup: Setup
    size_that_fits: int

    def __call__(self, bench: Bench) -> list[float]:
        with self.setup.trainer(bench, self.size_that_fits) as trainer:
            source = or_made_up(self.setup.data.training, bench)

            def step(batch: Any, examples: int) -> Any:
                return trainer.training_step(bench.model, batch)

            is_autocast = trainer.accelerator.mixed_precision != "no"
            check = functools.partial(refuse_coupling, bench.model, step, source, self.size_that_fits, is_autocast)
            train(trainer, bench, 0, then=check)
        return []
