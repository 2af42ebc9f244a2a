"""Notes each allocation and release of a step: its size, what it holds, and the module that made it."""

from __future__ import annotations

import bisect
import itertools
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .hollow import tensors_among
from .job import UsageError
from .kernels import Kernel, kernel_of

MOST_EVENTS = 1_000_000


@dataclass(eq=False)
class Block:
    size: int
    holding: str
    module: str
    # Of a quantised weight: its size once it is expanded for a product.
    expanded: int = 0


@dataclass
class Recorded:
    """One step. An event is a phase that begins, or a block: first it is allocated, and then freed."""

    at_start: list[Block]
    events: list[Block | str] = field(default_factory=list)
    # How often each runs. The estimator knows the optimizer's.
    kernels: Counter[Kernel] = field(default_factory=Counter)


class Recorder:
    def __init__(self) -> None:
        self.live: dict[int, tuple[Block, Any]] = {}
        self.steps = [Recorded([])]
        self.names: dict[int, str] = {}
        self.owners: dict[int, str] = {}
        self.vocabulary: int | None = None
        self.cache_bytes = 0
        self.entered: list[str] = []
        # Autograd numbers its nodes. From each of these numbers on, they are of the module beside it.
        self.numbers: list[int] = [0]
        self.makers = [""]
        self.phase, self.is_optimizing = "forward", False

    def follow(self, model: torch.nn.Module, vocabulary: int | None) -> None:
        """What is live by now is the loaded model."""
        self.vocabulary = vocabulary
        self.names = {id(module): name for name, module in model.named_modules()}
        self.owners = {id(weight): name.rpartition(".")[0] for name, weight in model.named_parameters()}
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            self.mark([tensor], "weights", name.rpartition(".")[0])
        for block, _ in self.live.values():
            block.holding = "weights"
        for weight in model.parameters():
            if weight.requires_grad:
                weight.register_post_accumulate_grad_hook(self.after_gradient)
        register_module_forward_pre_hook(self.enter)
        register_module_forward_hook(self.leave, always_call=True)
        register_optimizer_step_pre_hook(self.before_update)
        register_optimizer_step_post_hook(self.after_update)

    def is_in_model(self) -> bool:
        return bool(self.entered)

    def restart(self) -> None:
        self.steps, self.entered, self.numbers, self.makers, self.is_optimizing = [], [], [0], [""], False
        self.end_step()

    def end_step(self) -> None:
        self.steps.append(Recorded([block for block, _ in self.live.values()]))
        self.phase = "forward"

    def watch(self, call: Any, given: list[torch.Tensor], result: Any) -> None:
        if len(self.steps[-1].events) > MOST_EVENTS:
            raise UsageError(
                f"the step makes more than {MOST_EVENTS // 2} tensors, as a loop over every token does, and would take "
                "too long to trace; give a shorter length, or measure it with find"
            )
        # An argument is new if it came from outside PyTorch, as an image from NumPy does.
        expanded = [
            Block(block.expanded, "weights", block.module) for block in map(self.block_of, given) if block.expanded
        ]
        made = list(tensors_among([result]))
        is_product = len(given) > 1 and made
        if not self.is_optimizing:
            kernel = kernel_of(call, given, result, made)
            if expanded and is_product:
                # bitsandbytes writes the weight out in 16 bits, and computes in those.
                kernel = kernel._replace(bytes=kernel.bytes + sum(block.size for block in expanded), width=2)
            self.steps[-1].kernels[kernel] += 1
        self.steps[-1].events += expanded if is_product else []
        for tensor in made:
            block = self.block_of(tensor)
            # An `out` argument may have grown.
            if block.holding != "weights" and not tensor.is_meta:
                block.size = max(block.size, tensor.untyped_storage().nbytes())
        self.steps[-1].events += expanded if is_product else []

    def block_of(self, tensor: torch.Tensor) -> Block:
        storage = tensor.untyped_storage()
        key = id(storage)
        if key not in self.live:
            node = torch._C._current_autograd_node()
            phase = "optimizer" if self.is_optimizing else "backward" if node else "forward"
            if phase != self.phase:
                self.phase = phase
                self.steps[-1].events.append(phase)
            is_logits = tensor.dim() > 1 and tensor.shape[-1] == self.vocabulary
            holding = "optimizer" if self.is_optimizing else "logits" if is_logits else "activations"
            block = Block(0 if tensor.is_meta else storage.nbytes(), holding, self.maker(node))
            self.live[key] = block, weakref.ref(storage, lambda _: self.steps[-1].events.append(self.live.pop(key)[0]))
            self.steps[-1].events.append(block)
        return self.live[key][0]

    def maker(self, node: Any) -> str:
        if self.entered:
            return self.entered[-1]
        return self.makers[bisect.bisect_right(self.numbers, node._sequence_nr()) - 1] if node else ""

    def mark(self, tensors: Iterable[Any], holding: str, module: str | None = None) -> None:
        for block in map(self.block_of, tensors_among(tensors)):
            block.holding, block.module = holding, block.module if module is None else module

    def enter(self, module: torch.nn.Module, *_: Any) -> None:
        self.entered.append(self.names.get(id(module), self.entered[-1] if self.entered else ""))
        self.note_maker()

    def leave(self, module: torch.nn.Module, args: Any, output: Any) -> None:
        del self.entered[-1:]
        self.note_maker()
        if cached := list(tensors_among(in_cache(output))):
            self.mark(cached, "kv_cache")
            self.cache_bytes = sum(tensor.nbytes for tensor in cached if tensor.dim() > 1)

    def note_maker(self) -> None:
        self.numbers.append(torch.autograd._get_sequence_nr())
        self.makers.append(self.entered[-1] if self.entered else "")

    def after_gradient(self, weight: torch.Tensor) -> None:
        self.mark([weight.grad], "gradients", self.owners[id(weight)])

    def before_update(self, *_: Any) -> None:
        self.is_optimizing = True

    def after_update(self, optimizer: Any, *_: Any) -> None:
        self.is_optimizing = False
        for weight, state in optimizer.state.items():
            self.mark(state.values(), "optimizer", self.owners.get(id(weight), ""))

    def lingering_bytes(self) -> int:
        return sum(block.size for block, _ in self.live.values() if block.holding in ("activations", "logits"))

    def fullest_step(self) -> Recorded:
        """The first of several is not steady, and the last is unfinished."""
        return max(self.steps[1:-1] or self.steps[:1], key=peak_of)


def in_cache(output: Any) -> list[Any]:
    """What the layers of the cache hold, if this is the output of a transformers model."""
    caches = (
        [each for each in output.values() if type(each).__name__.endswith("Cache")]
        if hasattr(output, "to_tuple")
        else []
    )
    halves = [
        getattr(cache, name, None) for cache in caches for name in ("self_attention_cache", "cross_attention_cache")
    ]
    layers = [layer for cache in (*caches, *halves) for layer in getattr(cache, "layers", ())]
    return [
        list(each.values()) if isinstance(each, dict) else each for layer in layers for each in vars(layer).values()
    ]


def peak_of(step: Recorded) -> int:
    live = set(step.at_start)
    peak = now = sum(block.size for block in live)
    for block in step.events:
        if isinstance(block, Block):
            live ^= {block}
            now += block.size if block in live else -block.size
            peak = max(peak, now)
    return peak


def described(step: Recorded) -> dict[str, Any]:
    """As the estimator's `Recording` has it."""
    counts, from_before = Counter(step.events), set(step.at_start)
    # What the optimizer makes and keeps is there throughout every later step.
    made_once = [it for it, count in counts.items() if isinstance(it, Block) and count == 1 and it not in from_before]
    state = dict.fromkeys(block for block in made_once if block.holding == "optimizer")
    # What an earlier step left for this one to free is allocated as this one begins, unless it goes at once.
    later = [event for event in itertools.dropwhile(from_before.__contains__, step.events) if event not in state]
    left_over = [event for event in later if event in from_before]
    modules: dict[str, int] = {}
    numbers: dict[Block, int] = {}
    events: list[int | str] = []
    for event in (*left_over, *later):
        if isinstance(event, str):
            events.append(event)
        elif event in numbers:
            events.append(numbers[event])
        elif event.size:
            numbers[event] = len(numbers)
            events.append("allocate")

    def row(block: Block) -> tuple[int, str, int]:
        return block.size, block.holding, modules.setdefault(block.module, len(modules))

    held = [row(block) for block in (*(it for it in step.at_start if it not in counts), *state) if block.size]
    kernels = [(*kernel, times) for kernel, times in step.kernels.items()]
    return {
        "held": held,
        "made": list(map(row, numbers)),
        "events": events,
        "modules": list(modules),
        "kernels": kernels,
    }
