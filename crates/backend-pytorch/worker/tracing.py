"""A session whose trials take no memory, and tell what they would allocate."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import traceback
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .adapt import is_linear
from .as_cuda import use_kernels_of
from .channel import Channel
from .guesses import HIGHEST_CHANCE, Guesses
from .hollow import CannotTraceError, Hollow, forget, is_known
from .job import Job, UsageError
from .recorder import Recorded, Recorder, described, peak_of
from .session import Session
from .signature import is_transformers
from .sources import Sources

# A reply may be 1 MiB long, and quoting makes a part longer.
LONGEST_PART = 400_000
NEGLIGIBLE_BYTES = 256
NO_MEMORY_BEHIND_IT = ("invalid python storage", "unallocated storage", "data is not allocated")
PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class Tracing(Session):
    def __init__(self, job: Job, parts: dict[str, Any] | None) -> None:
        assert job.trace
        self.sources = Sources()
        self.recorder = Recorder()
        self.guesses = Guesses(self.recorder.is_in_model, may_generate=job.mode == "generate" or job.has_own_data)
        self.modes = Hollow(self.recorder.watch, self.guesses), OnTheHost(self.guesses)
        use_kernels_of(job.trace["kernels"])
        keep_to_this_process()
        # What is compiled takes no more than it does as it is written.
        torch.compiler.set_stance("force_eager")
        self.keeps_tensors = False
        with self.hollowed():
            super().__init__(dataclasses.replace(job, config=job.config and unquantised(job.config)), parts)
            for weight in self.model.parameters():
                forget(weight)
        self.recorder.follow(self.inner, (self.signature or {}).get("vocabulary"))
        if job.trace["expert_bits"]:
            self.quantise(job.trace["linear_bits"], job.trace["expert_bits"], left_whole(job.config))
        if job.mode == "train" and "loop" not in self.parts and not job.keep_outputs and is_transformers(self.inner):
            # As a Trainer does.
            self.inner.config.get_text_config().use_cache = False
        self.guesses.is_building = False
        self.devices.finish = self.recorder.end_step  # type: ignore[method-assign]

    @contextlib.contextmanager
    def hollowed(self) -> Iterator[None]:
        try:
            with self.modes[0], self.modes[1]:
                yield
        except (CannotTraceError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(words in str(error) for words in NO_MEMORY_BEHIND_IT):
                raise
            cause = "The bytes of a tensor are read" if isinstance(error, RuntimeError) else error
            raise UsageError(f"{cause}{place_of(error)}, so the step cannot be traced; measure it with find") from None

    def quantise(self, linear_bits: float | None, expert_bits: float, whole: list[str]) -> None:
        """Counts the blocks' matrices at the size that they are stored in. Each is expanded while it is used."""
        head = getattr(self.inner, "get_output_embeddings", lambda: None)()
        for path, module in self.inner.named_modules():
            stays = module is head or is_added_by_peft(f".{path}.") or any(re.search(each, path) for each in whole)
            for weight in () if stays else module.parameters(recurse=False):
                are_experts = weight.dim() == 3 and "experts" in path
                bits = expert_bits if are_experts else linear_bits if is_linear(module) and weight.dim() == 2 else None
                if bits:
                    block = self.recorder.block_of(weight)
                    block.size = int(weight.numel() * bits / 8)
                    block.expanded = weight.shape[-2:].numel() * weight.element_size() if bits < 16 else 0

    def run(self, trial: dict[str, Any], channel: Channel) -> dict[str, Any]:
        self.step.job = dataclasses.replace(self.job, accumulation=2 if trial["accumulates"] else 1)
        self.guesses.chance, self.guesses.has_drawn = HIGHEST_CHANCE, False
        step = self.steady_step(trial, channel)
        if self.guesses.has_drawn:
            # A random choice may skip work or add it, so both ways are run.
            self.guesses.chance = 0.0
            step = max(step, self.steady_step(trial, channel), key=peak_of)
        text = json.dumps({**described(step), **self.facts()}, separators=(",", ":"))
        for start in range(0, len(text), LONGEST_PART):
            channel.send({"type": "recorded", "part": text[start : start + LONGEST_PART]})
        return {}

    def steady_step(self, trial: dict[str, Any], channel: Channel) -> Recorded:
        """One step shows the optimizer's state too, but not what gradients are added to, nor what the last one kept."""
        steps = 2 if trial["accumulates"] or "loop" in self.parts or self.keeps_tensors else 1
        # The same ids at every batch, so that sizes differ by the batch alone.
        torch.manual_seed(0)
        self.recorder.restart()
        with self.hollowed():
            super().run({**trial, "steps": steps}, channel)
        if steps == 1 and self.recorder.lingering_bytes() > NEGLIGIBLE_BYTES:
            self.keeps_tensors = True
            return self.steady_step(trial, channel)
        return self.recorder.fullest_step()

    def facts(self) -> dict[str, Any]:
        weights = dict(self.model.named_parameters())
        trained = [weight for weight in weights.values() if weight.requires_grad]
        embeddings = {id(module.weight) for module in self.model.modules() if isinstance(module, torch.nn.Embedding)}
        dtypes: Counter[torch.dtype] = Counter()
        for weight in weights.values():
            dtypes[weight.dtype] += weight.numel()
        return {
            "parameters": sum(weight.numel() for name, weight in weights.items() if not is_added_by_peft(name)),
            "trainable_parameters": sum(weight.numel() for weight in trained),
            "trained_embeddings": sum(weight.numel() for weight in trained if id(weight) in embeddings),
            "largest_trained": max((weight.numel() for weight in trained), default=0),
            "precision": PRECISIONS.get(max(dtypes, key=dtypes.__getitem__, default=None), "fp32"),
            "gradient_bytes": self.gradient_bytes,
            "cache_bytes": self.recorder.cache_bytes,
            "family": getattr(getattr(self.inner, "config", None), "model_type", None) or type(self.inner).__name__,
            "couples_batch": any(
                "BatchNorm" in type(module).__name__ and module.training for module in self.model.modules()
            ),
            "bounds": self.guesses.bounds,
            "sources": self.sources.paths(),
        }


def unquantised(config: str) -> str:
    """The real weights are not loaded, and `quantise` stands in for their format."""
    return json.dumps({name: value for name, value in json.loads(config).items() if name != "quantization_config"})


def left_whole(config: str | None) -> list[str]:
    """Patterns for the modules that the checkpoint does not quantise."""
    settings = json.loads(config or "{}").get("quantization_config") or {}
    names = [
        name
        for key in ("modules_to_not_convert", "ignore", "llm_int8_skip_modules")
        for name in settings.get(key) or ()
    ]
    return [name[3:] if name.startswith("re:") else re.escape(name).replace(r"\*", ".*") for name in names]


def is_added_by_peft(name: str) -> bool:
    return ".lora_" in name or ".modules_to_save." in name


def place_of(error: Exception) -> str:
    """The innermost line that is neither torch's nor batchfit's."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(("<batchfit", "<frozen", *torch.__path__))]
    return f" (in `{own[-1].name}`, {os.path.basename(own[-1].filename)}, line {own[-1].lineno})" if own else ""


def keep_to_this_process() -> None:
    """A loader's workers could not hand over tensors that have no memory, and autocast is the CPU's here."""
    loader, autocast = torch.utils.data.DataLoader, torch.autocast.__init__
    iterate = loader.__iter__

    def in_this_process(self: Any) -> Any:
        vars(self).update(num_workers=0, pin_memory=False, persistent_workers=False, timeout=0)
        return iterate(self)

    def on_the_host(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        autocast(self, "cpu", dtype or (torch.float16 if device_type == "cuda" else None), *args, **kwargs)

    loader.__iter__, torch.autocast.__init__ = in_this_process, on_the_host


class OnTheHost(TorchFunctionMode):  # type: ignore[misc]
    """Keeps code that names a GPU on the CPU, and catches the two ways to read a tensor that are no operators."""

    def __init__(self, guesses: Guesses) -> None:
        super().__init__()
        self.guesses = guesses

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name == "cuda":
            return args[0]
        if name in ("tolist", "numpy", "__array__") and not is_known(args[0]):
            return self.read(args[0], name)
        if name == "to":
            args = tuple(map(on_the_host, args))
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": on_the_host(kwargs["device"])}
        return function(*args, **(kwargs or {}))

    def read(self, tensor: torch.Tensor, how: str) -> Any:
        import numpy

        values = numpy.full(tensor.shape, self.guesses.number(tensor, f"{how}()"))
        return values.tolist() if how == "tolist" else values


def on_the_host(value: Any) -> Any:
    is_gpu = isinstance(value, (str, torch.device)) and str(value).startswith(("cuda", "mps"))
    return "cpu" if is_gpu or type(value) is int else value
