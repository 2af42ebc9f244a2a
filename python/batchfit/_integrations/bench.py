"""What the worker hands to a trainer's loop for one trial, and what such loops share."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, Protocol

# Schedules divide by the length of the run, so a trial's run looks long and is stopped early.
APPARENT_STEPS = 1000


class Bench(Protocol):
    """The worker's session.py makes it."""

    size: int
    steps: int
    # Whether this is a confirmation, whose process is like the user's own.
    confirms: bool
    model: Any
    device: Any

    def optimizer(self) -> Any:
        """A new one, of the kind that the run names."""

    def made_up_batch(self, size: int) -> dict[str, Any]:
        """One that suits the model, for a search without data."""

    def measure_from_here(self) -> None:
        """Forgets the peaks so far. What is still held goes on counting."""

    def finish(self) -> None:
        """Waits for the device, and notes its memory."""


class Stopwatch:
    """The seconds that one batch takes in each optimizer step."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.times: list[float] = []
        self.began = time.perf_counter()

    def start(self) -> None:
        self.began = time.perf_counter()

    def stop(self, batches: int) -> None:
        self.bench.finish()
        self.times.append((time.perf_counter() - self.began) / batches)


def before_evaluation(bench: Bench, training_size: int) -> tuple[int, int, int]:
    """The size and the steps to train before each evaluation, and how many such rounds there are.

    Any step leaves the optimizer's state, and batch norm needs two examples. On the host, steps of the real size and an
    earlier evaluation also leave the heap in pieces, which only a confirmation's process shows.
    """
    return (training_size, 4, 2) if bench.confirms and bench.device.type == "cpu" else (min(training_size, 2), 1, 1)


def without_writes(callback: Any, hooks: list[str]) -> Any:
    """Changes the callback so that a hook ends quietly where the guard keeps it from writing a file."""
    for name in hooks:
        if callable(getattr(callback, name, None)):
            vars(callback)[name] = unless_refused()(getattr(callback, name))
    return callback


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # torch.save, safetensors and sqlite each have an exception of their own for it.
        signs = ("permission denied", "operation not permitted", "cannot be opened", "unable to open", "readonly")
        if not isinstance(error, PermissionError) and not any(sign in str(error).lower() for sign in signs):
            raise
