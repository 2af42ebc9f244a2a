"""Makes the model one rank of several. Its buckets and shards are real, and nothing is sent."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .job import Job, UsageError, too_old
from .twin import materialise_shards


def is_parallel(job: Job) -> bool:
    return job.mode == "train" and job.gpus > 1


def shards_weights(job: Job) -> bool:
    return is_parallel(job) and job.sharding in ("zero2", "zero3")


def distribute(job: Job, model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    require_support(job)
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=job.gpus, store=FakeStore())
    if not shards_weights(job):
        from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

        model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False, find_unused_parameters=True)
        model.register_comm_hook(None, noop_hook)
        return model
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (job.gpus,))
    for unit in [*blocks(model), model]:
        fully_shard(unit, mesh=mesh, reshard_after_forward=job.sharding == "zero3")
    materialise_shards(model, device)
    return model


def require_support(job: Job) -> None:
    if not torch.distributed.is_available():
        raise UsageError(f"torch {torch.__version__} was built without torch.distributed; search for one GPU")
    if shards_weights(job) and not hasattr(importlib.import_module("torch.distributed.fsdp"), "fully_shard"):
        raise too_old("torch", "`fully_shard`, which sharding needs")
    if "init_sync" not in inspect.signature(torch.nn.parallel.DistributedDataParallel).parameters:
        raise too_old("torch", "a way to run as one rank of many")


def blocks(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The members of the outermost lists of layers, which is how FSDP is commonly applied."""
    if isinstance(model, (torch.nn.ModuleList, torch.nn.Sequential)):
        return [block for block in model if not isinstance(block, torch.nn.ModuleList) and list(block.parameters())]
    return [block for child in model.children() for block in blocks(child)]


def share_state(job: Job, make_optimizer: Callable[..., Any]) -> Callable[..., Any]:
    if not is_parallel(job) or job.sharding != "zero1":
        return make_optimizer
    return partial(own_share, make_optimizer, job.gpus)


def own_share(make_optimizer: Callable[..., Any], ranks: int, weights: list[torch.Tensor]) -> Any:
    """ZeRO deals whole tensors to the rank that has least so far. The fullest rank decides what fits."""
    shares: list[list[torch.Tensor]] = [[] for _ in range(min(ranks, len(weights)))]

    def held(share: list[torch.Tensor]) -> int:
        return sum(weight.numel() for weight in share)

    for weight in sorted(weights, key=torch.numel, reverse=True):
        min(shares, key=held).append(weight)
    return make_optimizer(max(shares, key=held))
