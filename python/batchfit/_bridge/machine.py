"""What this machine has, read without a framework."""

from dataclasses import dataclass

from .._core import DEFAULT_HOST_SHARE
from .command import call


@dataclass(frozen=True)
class Machine:
    # The default budget of the host, in bytes.
    host_budget: float
    # As `device` names them, such as cuda:0.
    gpus: list[str]

    @staticmethod
    def read() -> "Machine":
        host, *others = call("devices", {}, progress=False)[0]["devices"]
        gpus = [other["device"] for other in others if other["device"].startswith("cuda:")]
        return Machine(host["free_bytes"] * DEFAULT_HOST_SHARE, gpus)
