"""Notes what a real trial allocates, so that one small trial forecasts every batch.

torch's profiler sees the temporaries inside kernels too, and sends no operator down another path.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import heap

Send = Callable[[dict[str, Any]], None]
# Smaller blocks are many, and add up to little.
SMALLEST_BYTES = 4096
# A reply may be 1 MiB long.
MOST_CHANGES = 45_000
# An update or a cast may hold a weight in any of these widths.
WIDTHS = (2, 4, 8)
# Models choose a crop, a length or the layers to skip with these. Dropout and noise use others.
CHOOSING_OPERATORS = {"aten::rand", "aten::randint", "aten::randperm", "aten::multinomial"}


@contextlib.contextmanager
def told(send: Send, model: torch.nn.Module, device: torch.device, trial: dict[str, Any]) -> Iterator[None]:
    """Sends the allocations on `device` of the trial that runs meanwhile, unless that fails."""
    # Otherwise the profiler's library writes to the output, where a failure is looked for.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    generators = generator_states()
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        yield
    changes, operators = read(profile, device)
    if not 0 < len(changes) <= MOST_CHANGES:
        return
    like_weights = {weight.numel() * width for weight in model.parameters() for width in WIDTHS}
    marked = [(change, change % trial["size"] == 0 and abs(change) not in like_weights) for change in changes]
    counts = Counter(change for change, grows in marked if grows and change > 0)
    repeats = trial["steps"] > 1 and all(count % trial["steps"] == 0 for count in counts.values())
    has_drawn = generators != generator_states() or not CHOOSING_OPERATORS.isdisjoint(operators)
    send(
        {
            "type": "allocated",
            "pool": "host" if device.type == "cpu" else str(device),
            "are_glibcs": device.type == "cpu" and heap.holds_tensors(),
            "are_regular": repeats and not has_drawn,
            "changes": marked,
        }
    )


def read(profile: Any, device: torch.device) -> tuple[list[int], set[str]]:
    """The bytes of each allocation in turn, negative for a release, and the names of the operators that ran."""
    kind, events = getattr(torch.autograd.DeviceType, device.type.upper()), profile.kineto_results.events()
    on_device = [event for event in events if event.name() == "[memory]" and event.device_type() == kind]
    changes = [event.nbytes() for event in sorted(on_device, key=lambda event: event.start_ns())]
    return [change for change in changes if abs(change) >= SMALLEST_BYTES], {event.name() for event in events}


def generator_states() -> tuple[object, object]:
    """Of Python's random numbers and NumPy's."""
    numpys = sys.modules.get("numpy.random")
    return random.getstate(), numpys and pickle.dumps(numpys.get_state())
