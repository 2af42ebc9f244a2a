"""Inside a distributed job: each rank searches its own device, and all take the tightest answer."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

from .errors import UsageError, WorkloadError
from .machine import Machine
from .results import Report
from .seat import Seat, on_own_gpu, within_share

# One rank's search may end long before another's.
PATIENCE = timedelta(hours=6)
ROUNDS = itertools.count()


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    # Where to meet, before there is a process group.
    address: tuple[str, int] | None

    @staticmethod
    def current() -> Ranks | None:
        """The ranks, if there are several and they can meet."""
        distributed, seat = sys.modules.get("torch.distributed"), Seat.from_launcher()
        if distributed and distributed.is_available() and distributed.is_initialized():
            ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), None)
            return ranks if ranks.count > 1 else None
        if seat and os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"):
            return Ranks(seat.rank, seat.count, (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
        return None

    @staticmethod
    def that_must_agree() -> Ranks | None:
        """The same, but a launcher's tasks that cannot meet are refused: they may be ranks, or runs of their own."""
        ranks, seat = Ranks.current(), Seat.from_launcher()
        if seat and ranks is None:
            raise UsageError(
                f"this is one of {seat.count} tasks, which have no way to agree on a size; search after "
                "init_process_group, or set MASTER_ADDR and MASTER_PORT; if each trains alone, give distributed=False"
            )
        return ranks

    def share_machine(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options, with this rank's GPU, its part of the memory, and the buffers of data parallelism.

        The ranks ask each other who shares what, because `mp.spawn` sets no variable that tells.
        """
        hosts = [answer["host"] for answer in self.gather({"host": socket.gethostname()})]
        neighbours = [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]
        seat = Seat.from_launcher()
        told = seat.local_rank if seat and (seat.rank, seat.count) == (self.rank, self.count) else None
        with self.sharing_failure():
            machine = Machine.read()
            settings = on_own_gpu(options, machine, neighbours.index(self.rank) if told is None else told)
        settings = {"gpus": self.count, **settings}
        if self.rank > 0:
            # All would write the same file at once.
            settings.pop("report", None)
        card = machine.gpus.get(str(settings.get("device")), {}).get("uuid")
        cards = [answer["card"] for answer in self.exchange({"card": card})]
        return within_share(settings, machine, len(neighbours), cards.count(card) if card else 1)

    @contextlib.contextmanager
    def sharing_failure(self) -> Iterator[None]:
        """Sends a failure in place of what the others await in `exchange`, or they would wait for ever."""
        try:
            yield
        except Exception as error:
            self.gather({"error": str(error), "is_usage": isinstance(error, UsageError)})
            raise

    def exchange(self, own: dict[str, Any]) -> list[dict[str, Any]]:
        answers = self.gather(own)
        for rank, answer in enumerate(answers):
            if "error" in answer:
                raise (UsageError if answer["is_usage"] else WorkloadError)(f"on rank {rank}: {answer['error']}")
        return answers

    def tightest(self, search: Callable[[], Report]) -> Report:
        with self.sharing_failure():
            report = search()
        return Report._of(**agreed(self.exchange({"fields": report.to_dict(), "summary": repr(report)})))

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


def agreed(answers: list[dict[str, Any]]) -> dict[str, Any]:
    """The answer that recommends the least, with the limits of the rank that has the least room.

    They can be two ranks: one with room to spare recommends little if it has not run a size near its limit.
    """
    careful = min(answers, key=lambda it: (it["fields"]["recommended"] or 0, it["fields"]["largest"] or 0))
    rank, tight = min(enumerate(answers), key=lambda it: it[1]["fields"]["largest"] or 0)
    if tight["fields"]["largest"] == careful["fields"]["largest"]:
        return careful
    limits = {name: tight["fields"][name] for name in ("largest", "smallest_failed")}
    summary = f"{careful['summary']}\nrank {rank} has less room: its largest size is {limits['largest']}"
    return {"fields": careful["fields"] | limits, "summary": summary}


@cache
def open_store(ranks: Ranks) -> Any:
    """It stays open, and is shared with the process group that the job makes later on the same port."""
    from torch import distributed

    is_host = ranks.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    return distributed.TCPStore(
        *(ranks.address or ()), is_master=is_host, timeout=PATIENCE, wait_for_workers=False, multi_tenant=True
    )
