"""One step of training, inference or generation."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .devices import Devices
from .fused_loss import loss_for_logits
from .inputs import arguments, tensors_in
from .job import Job, UsageError

AUTOCAST_TYPES = {"amp-bf16": torch.bfloat16, "amp-fp16": torch.float16}


@dataclass
class Step:
    job: Job
    devices: Devices
    # What is called, and the model inside it, whose forward names the inputs.
    model: torch.nn.Module
    inner: torch.nn.Module
    loss: Callable[[Any, Any], torch.Tensor] | None
    autocast: Any
    # Stays true after an update that failed, which may have left the optimizer's state half made.
    is_updating: bool = False

    def run(self, batch: Any, optimizer: Any, after_forward: Callable[[], None]) -> None:
        args, kwargs = arguments(self.inner, batch, self.loss is not None)
        if self.job.mode == "train":
            self.train(batch, args, kwargs, optimizer, after_forward)
        else:
            with torch.no_grad(), self.casting():
                if self.job.mode == "generate":
                    self.generate(args, kwargs)
                else:
                    output = self.model(*args, **kwargs)
                    after_forward()
                    del output
        self.devices.finish()

    def train(
        self, batch: Any, args: list[Any], kwargs: dict[str, Any], optimizer: Any, after_forward: Callable[[], None]
    ) -> None:
        with torch.enable_grad(), self.casting():
            if self.job.fused_loss and not self.loss:
                with loss_for_logits(self.inner):
                    output = self.model(*args, **{name: value for name, value in kwargs.items() if name != "labels"})
                loss = output.logits.sum()
            else:
                output = self.model(*args, **kwargs)
                loss = self.loss(output, batch) if self.loss else loss_of(output)
        self.devices.sample()
        after_forward()
        if not self.job.keep_outputs:
            output = None
        loss.backward()
        del output
        self.devices.sample()
        # There is no GradScaler: it holds nothing, and would skip the steps that make the optimizer's state.
        if optimizer is not None:
            self.is_updating = True
            optimizer.step()
            self.is_updating = False
        self.model.zero_grad(set_to_none=self.job.accumulation == 1)
        loss.item()

    def generate(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        prompt = {name: value for name, value in kwargs.items() if name not in ("labels", "decoder_input_ids")}
        lengths = dict.fromkeys(("min_new_tokens", "max_new_tokens"), self.job.new_tokens or 1)
        self.model.generate(*args, **prompt, **lengths, num_beams=1, do_sample=False)

    def casting(self) -> Any:
        if callable(self.autocast):
            return self.autocast()
        dtype = self.autocast or AUTOCAST_TYPES.get(self.job.precision)
        if self.job.mixed_precision and self.job.mode == "train" and self.job.precision != "fp32":
            dtype = dtype or (torch.float16 if self.job.precision == "fp16" else torch.bfloat16)
        return torch.autocast(self.devices.main.type, dtype) if dtype else contextlib.nullcontext()


def loss_of(output: Any) -> torch.Tensor:
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    parts = [tensor.sum() for tensor in tensors_in(output if own is None else own) if tensor.requires_grad]
    if not parts:
        raise UsageError("nothing in the model's output has a gradient; give a loss, or search inference instead")
    return sum(parts[1:], parts[0])
