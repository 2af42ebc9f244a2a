"""A loaded model, and the trials that are run on it."""

from __future__ import annotations

import contextlib
import gc
import json
import time
from typing import Any

import torch

from . import allocations, devices, heap, host, inputs, models, parallel, signature, twin
from .adapt import adapt, optimizer_named
from .channel import Channel
from .job import Job, UsageError
from .padding import padded
from .step import Step
from .stopping import StepWatch
from .vision_language import images_for

# A reply may be 1 MiB long.
LONGEST_CONFIG = 500_000


class Session:
    def __init__(self, job: Job, parts: dict[str, Any] | None) -> None:
        device = devices.choose(job)
        self.job, self.parts = job, parts or twin.unpickle(job, device)
        self.is_sound = True
        # FSDP shards the weights before they take memory, so the whole of them never has to fit anywhere.
        is_sharded = parallel.shards_weights(job)
        model = models.build(job, self.parts.get("model"), None if is_sharded else device)
        page_in(model)
        if own_place := models.own_place(job, model, device):
            device = own_place
        elif not is_sharded:
            twin.materialise(model, device)
        model = model if job.is_prepared else adapt(job, model)
        self.inner = signature.unwrap(model)
        self.name = job.source or getattr(self.inner, "name_or_path", "") or type(self.inner).__name__
        if job.mode == "generate" and not hasattr(model, "generate"):
            raise UsageError(f"{type(self.inner).__name__} cannot generate; use the mode infer, or another task")
        # transformers knows that a byte of a 4-bit layer holds two weights.
        is_packed = getattr(self.inner, "is_loaded_in_4bit", False)
        self.count = self.inner.num_parameters() if is_packed else sum(weight.numel() for weight in model.parameters())
        self.gradient_bytes = sum(
            each.numel() * each.element_size() for each in model.parameters() if each.requires_grad
        )
        has_data = job.has_own_data or "make_batch" in self.parts
        self.images = None if has_data else images_for(job, self.inner, device)
        self.signature = None if has_data else signature.describe(job, self.inner, self.images)
        self.undistributed = model
        self.model = parallel.distribute(job, model, device) if parallel.is_parallel(job) else model
        self.devices = devices.Devices(job, device, self.model)
        self.step = Step(job, self.devices, self.model, self.inner, self.parts.get("loss"), self.parts.get("autocast"))
        self.make_optimizer = self.parts["optimizer"] if "optimizer" in self.parts else optimizer_named(job.optimizer)
        for place in {torch.device("cpu"), device}:
            warm_up(place, with_optimizer=job.mode == "train" and self.make_optimizer is not None)
        # That of the last trial which passed, where the next may go on with it.
        self.warm_optimizer: Any = None
        self.ballast = host.ballast_up_to(job.callers_bytes)

    def describe(self) -> dict[str, Any]:
        description = {
            "framework": f"pytorch {torch.__version__}",
            "device": self.devices.name,
            "model": self.name,
            "parameters": self.count,
            "gradient_bytes": self.gradient_bytes,
            "memory": self.devices.pools(),
            "signature": self.signature,
            "tells_allocations": self.has_plain_steps()
            and self.devices.main.type != "mps"
            and len(self.devices.gpus) < 2,
        }
        if signature.is_transformers(self.inner):
            fields = {**self.inner.config.to_dict(), "architectures": [type(self.inner).__name__]}
            config = json.dumps(fields, default=str)
            description["config"] = config if len(config) < LONGEST_CONFIG else None
        return description

    def has_plain_steps(self) -> bool:
        """Generation makes too many tensors to note, and trainers and ranks have state of their own between steps."""
        return "loop" not in self.parts and self.job.mode != "generate" and not parallel.is_parallel(self.job)

    def run(self, trial: dict[str, Any], channel: Channel) -> dict[str, Any]:
        if trial["mode"] != self.job.mode:
            raise UsageError(
                f"the model was built to {self.job.mode}, and the search asks it to {trial['mode']}; "
                "give both the same mode, as `Workload::guide` does"
            )
        watched: Any = contextlib.nullcontext()
        if trial["tell"]["allocations"]:
            watched = allocations.told(channel.send, self.model, self.devices.main, trial)
        with watched, self.devices.measuring():
            if "loop" in self.parts:
                times = self.parts["loop"](Bench(self, trial, channel))
                self.devices.finish()
            else:
                times = self.run_steps(trial, channel)
        return {"step_times": times[1:] or times, "memory": self.devices.peaks()}

    def run_steps(self, trial: dict[str, Any], channel: Channel) -> list[float]:
        """Returns the time of each."""
        goes_on = any(trial["tell"].values()) and self.may_stop_early(trial)
        if not goes_on or self.step.is_updating:
            self.warm_optimizer = None
        # With the state that an earlier trial made, the first step is already as large as a second.
        optimizer = self.warm_optimizer or self.optimizer()
        is_watched = goes_on and trial["tell"]["steps"]
        watch = StepWatch(self.model, self.devices, channel, trial["purpose"] == "confirm") if is_watched else None
        times = []
        for number in range(1, trial["steps"] + 1):
            batch, began = self.batch(trial), time.perf_counter()
            self.step.run(batch, optimizer, after_forward=watch.note_forward if watch else lambda: None)
            times.append(time.perf_counter() - began)
            del batch
            channel.end_phase(f"step {number}")
            if watch and watch.is_enough():
                break
        self.warm_optimizer = optimizer if goes_on else None
        return times

    def may_stop_early(self, trial: dict[str, Any]) -> bool:
        """The caller's own batches may differ from step to step. A GPU's allocator starts each trial with an empty
        cache, so there a second step is laid out unlike the first."""
        kinds = ("cpu", "cuda") if trial["purpose"] == "confirm" else ("cpu",)
        is_steady = self.has_plain_steps() and "make_batch" not in self.parts
        return is_steady and self.devices.main.type in kinds and heap.holds_tensors()

    def clear(self, trial: dict[str, Any], failed: bool) -> None:
        # DDP and FSDP keep the state of a step that broke off, and a CUDA error may spoil the context.
        self.is_sound = not (failed and parallel.is_parallel(self.job))
        try:
            if failed and self.job.mode == "train" and not self.job.trace:
                # A backward pass that breaks off leaves tasks in autograd's queue. They hold its whole graph, until
                # another pass clears them.
                with torch.enable_grad():
                    (torch.ones(1, requires_grad=True, device=self.devices.main) * 2).backward()
            self.model.zero_grad(set_to_none=True)
            gc.collect()
            if trial["tell"]["allocations"]:
                # What the profiler has freed is not to change later trials.
                heap.close_gaps()
            self.devices.finish()
            self.devices.release()
        except RuntimeError:
            self.is_sound = False

    def optimizer(self) -> Any:
        """A new one, with no state."""
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        if self.job.mode != "train" or self.make_optimizer is None or not trained:
            return None
        return parallel.share_state(self.job, self.make_optimizer)(trained)

    def batch(self, trial: dict[str, Any]) -> Any:
        device, weights = self.devices.main, list(self.model.parameters())
        if "make_batch" in self.parts:
            batch = inputs.map_tensors(lambda tensor: tensor.to(device), self.parts["make_batch"](trial["size"]))
        else:
            floats = next((weight.dtype for weight in weights if weight.is_floating_point()), torch.float32)
            wanted = {described["name"]: described for described in trial["inputs"]}
            images = wanted.pop("images", None) if self.images else None
            batch = {name: inputs.make(described, device, floats) for name, described in wanted.items()}
            # Shapes that name the pixels have said what the images are.
            if self.images and images and "pixel_values" not in batch:
                batch = self.images.added_to(batch, images["shape"][-1])
        if not self.job.unpadded:
            batch = padded(batch, self.inner, on_the_left=self.job.mode == "generate")
        if self.job.mode == "train" and not any(weight.requires_grad for weight in weights):
            # With no weights to train, backward can only reach the inputs.
            batch = inputs.map_tensors(lambda tensor: tensor.detach().requires_grad_(tensor.is_floating_point()), batch)
        return batch


class Bench:
    """One trial, as a trainer's own loop gets it. The Python package's bench.py describes the fields."""

    def __init__(self, session: Session, trial: dict[str, Any], channel: Channel) -> None:
        self.size, self.steps, self.confirms = trial["size"], trial["steps"], trial["purpose"] == "confirm"
        # DDP's wrapper holds its buckets whether or not it is called, and FSDP changes the model itself.
        self.model, self.device = session.undistributed, session.devices.main
        self.optimizer, self.finish = session.optimizer, session.devices.finish
        self.session, self.inputs, self.channel = session, trial["inputs"], channel

    def measure_from_here(self) -> None:
        self.finish()
        self.session.devices.release()
        self.session.devices.reset_peaks()
        self.channel.send({"type": "measure_from_here"})

    def made_up_batch(self, size: int) -> dict[str, torch.Tensor]:
        resized = [{**described, "shape": [size, *described["shape"][1:]]} for described in self.inputs]
        return {name: tensor.cpu() for name, tensor in self.session.batch({"inputs": resized}).items()}


def page_in(model: torch.nn.Module) -> None:
    """Weights that are mapped from a file are not resident until they are read."""
    for weight in model.parameters():
        if weight.device.type == "cpu" and weight.is_floating_point() and not torch.nn.parameter.is_lazy(weight):
            weight.detach().sum()


def warm_up(device: torch.device, with_optimizer: bool) -> None:
    """Starts torch's threads, its lazy imports and a GPU's libraries now, and not under a trial's limit."""
    with torch.enable_grad():
        weight = torch.ones(256, 256, requires_grad=True, device=device)
        (weight @ weight).sum().backward()
    if with_optimizer:
        torch.optim.SGD([weight], lr=0.0).step()
