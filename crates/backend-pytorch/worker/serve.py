"""The worker's side of the protocol. Exceptions are sent as they are, and batchfit judges them."""

from __future__ import annotations

import gc
import importlib
import os
import traceback
from typing import Any

from .channel import Channel, Message
from .job import Job, UsageError, need

LONGEST_MESSAGE = 20_000
# Set by launchers. With them, a factory that sets up accelerate or Lightning would join the caller's job as a rank.
RANK_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
RANK_PREFIXES = (
    *("TORCHELASTIC_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_", "PMI_", "PMIX_", "MPI_LOCAL"),
    *("SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
    *("ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_MEGATRON_LM"),
)


class Server:
    def __init__(self, job: Message) -> None:
        self.job = Job(**job)
        self.session: Any = None
        self.channel = Channel()
        # What batchfit wants to hear of the next trial.
        self.tell = {"allocations": False, "steps": False}

    def load(self, parts: Message | None = None) -> Message:
        # Importing makes a million objects and no garbage. Frozen, they do not slow the collection after each trial.
        gc.disable()
        try:
            need("torch", "the pytorch backend")
            from .session import Session

            kind = importlib.import_module(".tracing", __package__).Tracing if self.job.trace else Session
            self.channel.end_phase("import")
            gc.freeze()
            # A traced model takes no memory, so its libraries too are imported without collecting.
            if not self.job.trace:
                gc.enable()
            self.session = kind(self.job, parts)
            return {"type": "ready", "protocol": 1, **self.session.describe()}
        except Exception as error:
            return {"type": "failed", **failure(error)}
        finally:
            gc.freeze()
            gc.enable()

    def answer(self, request: Message) -> Message | None:
        if request["type"] == "budget":
            self.session.devices.keep_within(request["memory"])
        if request["type"] == "tell":
            self.tell = {name: request[name] for name in self.tell}
        if request["type"] != "trial":
            return None
        result = self.attempt({**request, "tell": self.tell})
        if result["outcome"] == "exception" and self.tell["allocations"] and self.session.is_sound:
            # Noting them takes memory and torch's one profiler, so it may have been the cause.
            result = self.attempt({**request, "tell": {"allocations": False, "steps": False}})
        return {"type": "result", "id": request["id"], **result}

    def attempt(self, trial: Message) -> Message:
        try:
            result = {"outcome": "fits", **self.session.run(trial, self.channel)}
        except Exception as error:
            result = failure(error)
        # Only now has the traceback let go of the step's tensors.
        self.session.clear(trial, failed=result["outcome"] != "fits")
        return result

    def close(self) -> None:
        """Gives the memory back, in a process that goes on."""
        devices, self.session = self.session and self.session.devices, None
        gc.unfreeze()
        gc.collect()
        if devices:
            devices.lift_limits()

    def serve(self) -> None:
        self.channel.open()
        self.channel.end_phase("start")
        for name in [name for name in os.environ if name in RANK_VARIABLES or name.startswith(RANK_PREFIXES)]:
            del os.environ[name]
        if self.job.expandable_segments:
            name = "PYTORCH_CUDA_ALLOC_CONF"
            os.environ[name] = ",".join(filter(None, [os.environ.get(name), "expandable_segments:True"]))
        if "MALLOC_MMAP_THRESHOLD_" in os.environ:
            # Each large tensor is then mapped afresh, and huge pages save a third of a step in page faults.
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        ready = self.load()
        self.channel.send(ready)
        while ready["type"] == "ready" and self.session.is_sound and (request := self.channel.receive()):
            if reply := self.answer(request):
                self.channel.send(reply)
        # Tearing the interpreter down takes a second, and may wait for a device that will never answer.
        os._exit(0)


def failure(error: Exception) -> Message:
    if isinstance(error, UsageError):
        return {"outcome": "usage", "message": str(error)}
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    if len(text) > LONGEST_MESSAGE:
        text = f"{text[: LONGEST_MESSAGE // 2]}\n…\n{text[-LONGEST_MESSAGE // 2 :]}"
    return {"outcome": "exception", "message": text.encode(errors="replace").decode()}
