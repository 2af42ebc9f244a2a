"""What this machine has, read without a framework."""

from dataclasses import dataclass
from typing import Any

from .._core import DEFAULT_HOST_SHARE
from .command import call


@dataclass(frozen=True)
class Machine:
    # The default budget of the host, in bytes.
    host_budget: float
    # NVIDIA's GPUs as `batchfit devices` lists them, by names such as cuda:0.
    gpus: dict[str, dict[str, Any]]

    @staticmethod
    def read() -> "Machine":
        host, *others = call("devices", {}, progress=False)[0]["devices"]
        gpus = {other["device"]: other for other in others if other["device"].startswith("cuda:")}
        return Machine(host["free_bytes"] * DEFAULT_HOST_SHARE, gpus)
