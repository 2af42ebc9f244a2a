"""Trials in the caller's own process, for batch-finder's `use_subprocess=False`."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from .._api.launched import resident_peak
from .._integrations.random import kept_random_state
from .command import bytes_in
from .machine import Machine


class InProcess:
    """Starts the worker as an object here. On leaving, the caller has its random state and its GPUs' memory back."""

    def __init__(self, get_model: Callable[[], Any], memory: int | str | None) -> None:
        self.get_model = get_model
        self.budget = bytes_in(memory)
        self.server: Any = None
        self.pools: list[dict[str, Any]] = []
        self.cleanup = contextlib.ExitStack()

    def __enter__(self) -> "InProcess":
        self.cleanup.enter_context(kept_random_state())
        return self

    def __exit__(self, *exception: object) -> None:
        with self.cleanup:
            if self.server is not None:
                self.server.close()

    def __call__(self, bootstrap: str, job_line: str) -> Callable[[str | None], str]:
        namespace: dict[str, Any] = {"__name__": "batchfit_bootstrap"}
        exec(bootstrap, namespace)
        self.server = namespace["load"](job_line)
        return lambda request: json.dumps(self.ready() if request is None else self.result(json.loads(request)))

    def ready(self) -> Any:
        ready = self.server.load({"model": self.get_model})
        if ready["type"] == "ready":
            reset_resident_peak()
            loaded = resident_peak() or 0
            default = loaded + int(Machine.read().host_budget)
            if all(pool["pool"] != "host" for pool in ready["memory"]):
                ready["memory"].append({"pool": "host", "capacity_bytes": default})
            host = ready["memory"][-1]
            host.update(capacity_bytes=min(host["capacity_bytes"], default), loaded_bytes=loaded)
            ready["memory"][0]["capacity_bytes"] = min(ready["memory"][0]["capacity_bytes"], self.budget or 1 << 63)
            self.pools = ready["memory"]
            # Only a worker in a process of its own is asked for them.
            ready["tells_allocations"] = False
        return ready

    def result(self, request: dict[str, Any]) -> Any:
        is_reset = reset_resident_peak()
        # What earlier trials have kept is no longer room.
        held = {"loaded_bytes": resident_peak() or 0} if is_reset else {}
        pools = [{**pool, **held} if pool["pool"] == "host" else pool for pool in self.pools]
        self.server.answer({"type": "budget", "memory": pools})
        result = self.server.answer(request)
        if is_reset and result["outcome"] == "fits":
            result["memory"].append({"pool": "host", "peak_bytes": resident_peak()})
        return result


def reset_resident_peak() -> bool:
    try:
        with open("/proc/self/clear_refs", "w") as control:
            control.write("5")
    except OSError:
        return False
    return True
