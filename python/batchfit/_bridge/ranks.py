"""Inside a distributed job: each rank searches its own device, and all take the tightest answer."""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

from .errors import UsageError, WorkloadError
from .machine import Machine
from .results import Report

# One rank's search may end long before another's.
PATIENCE = timedelta(hours=6)
ROUNDS = itertools.count()


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    local_rank: int
    # Where to meet, before there is a process group.
    address: tuple[str, int] | None

    @staticmethod
    def current() -> Ranks | None:
        local_rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), local_rank, None)
        elif all(os.environ.get(name) for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")):
            address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
            ranks = Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), local_rank, address)
        else:
            return None
        return ranks if ranks.count > 1 else None

    def share_machine(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options, with this rank's GPU, its part of the host's memory, and the buffers of data parallelism."""
        machine = Machine.read()
        gpus = machine.gpus
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", len(gpus) or 1))
        shared = {"gpus": self.count, **{name: value for name, value in options.items() if value is not None}}
        if self.rank > 0:
            # All would write the same file at once.
            shared.pop("report", None)
        if gpus and str(shared.get("device", "auto")) in ("auto", "cuda"):
            shared["device"] = gpus[self.local_rank % len(gpus)]
        if gpus or "memory" not in shared:
            shared.setdefault("host_memory", int(machine.host_budget / neighbours))
        return shared

    def tightest(self, search: Callable[[], Report]) -> Report:
        """A failure is shared too, or the other ranks would wait for ever."""
        try:
            report = search()
        except Exception as error:
            self.gather({"error": str(error), "is_usage": isinstance(error, UsageError)})
            raise
        answers = self.gather({"fields": report.to_dict(), "summary": repr(report)})
        for rank, answer in enumerate(answers):
            if "error" in answer:
                raise (UsageError if answer["is_usage"] else WorkloadError)(f"on rank {rank}: {answer['error']}")
        reports = [Report._of(answer["fields"], answer["summary"]) for answer in answers]
        return min(reports, key=lambda each: (each.recommended or 0, each.largest or 0))

    def gather(self, own: dict[str, Any]) -> list[dict[str, Any]]:
        from torch import distributed

        if self.address is None:
            # gloo, because NCCL would make a CUDA context.
            group, answers = distributed.new_group(backend="gloo", timeout=PATIENCE), [own] * self.count
            distributed.all_gather_object(answers, own, group)
            distributed.destroy_process_group(group)
            return answers
        # torchrun's store outlives a restart of the ranks.
        prefix = f"batchfit/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(ROUNDS)}"
        store = open_store(self)
        store.set(f"{prefix}/{self.rank}", json.dumps(own))
        answers = [json.loads(store.get(f"{prefix}/{rank}")) for rank in range(self.count)]
        # Rank 0 may host the store, and must not exit while others still read it.
        store.set(f"{prefix}/read/{self.rank}", "")
        if self.rank == 0:
            store.wait([f"{prefix}/read/{rank}" for rank in range(self.count)])
        return answers


@cache
def open_store(ranks: Ranks) -> Any:
    """It stays open, and is shared with the process group that the job makes later on the same port."""
    from torch import distributed

    is_host = ranks.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    return distributed.TCPStore(
        *(ranks.address or ()), is_master=is_host, timeout=PATIENCE, wait_for_workers=False, multi_tenant=True
    )
