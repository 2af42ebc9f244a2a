"""`find_max_minibatch`, for users of the package batch-finder."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._bridge.command import call
from .._bridge.errors import UsageError
from .._bridge.in_process import InProcess
from .._bridge.machine import Machine
from .._bridge.ranks import Ranks
from .._bridge.shapes import Shapes, as_spec, is_nested
from .find import search

CONSTRAINTS_KEY = "#constraints"
"""The key that holds the rules, where shapes are a dict."""
FINDER_CONSTRAINTS_KEY = CONSTRAINTS_KEY
"""batch-finder's other name for `CONSTRAINTS_KEY`."""
DEFAULT_FORWARD_PARAMS_CAUSAL_LM = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "labels")
"""The usual `forward_params` of a causal language model."""
OFF = ("0", "false", "no", "off")


def find_max_minibatch(
    get_model: Callable[[], Any],
    axis_to_maximize: str | None = None,
    fixed_axis: Mapping[str, int] | None = None,
    device: Any = None,
    delay: float | None = None,
    initial_value: int | None = None,
    n_attempts: int = 50,
    inference_only: bool = False,
    factor_down: float = 2.0,
    factor_up: float = 2.0,
    memory_guided: bool = True,
    memory_target_fraction: float = 0.88,
    max_growth_multiplier: float = 6.0,
    cuda_mem_devices: int | Sequence[int] | str | None = None,
    input_shapes: Shapes | None = None,
    use_subprocess: bool | None = None,
    *,
    forward_params: Sequence[str] | None = None,
    time_limit_seconds: float | None = None,
    distributed_sync_dir: str | None = None,
    memory: int | str | None = None,
) -> int | tuple[int, ...] | tuple[tuple[int, ...], ...] | None:
    """The largest size at which the model trains with AdamW, or infers. It leaves no headroom; `find` does.

    The parameters are batch-finder 0.6's, and `memory`.

    Args:
        get_model: A function that builds the model.
        axis_to_maximize: The axis to search, such as "batch_size" or "seq_len". Give this or `input_shapes`.
        fixed_axis: The lengths of the other axes.
        device: Where trials run; by default the first GPU, or else the CPU.
        delay: Seconds to wait between trials.
        initial_value: The first size to try; by default an estimate.
        n_attempts: The most trials to run.
        inference_only: Whether to run forward alone.
        factor_down: What the size is divided by after a failure, while nothing has passed.
        factor_up: What it is multiplied by after a pass, when no readings guide the step.
        memory_guided: Whether measured peaks choose the next size.
        memory_target_fraction: The share of memory that guided steps aim at first.
        max_growth_multiplier: The most that a guided step may multiply by.
        cuda_mem_devices: Further GPUs to watch: an index, a list of them, or "all".
        input_shapes: The inputs, with -1 for what is searched.
        use_subprocess: Whether trials run in a worker process. They do unless `$BATCH_FINDER_SUBPROCESS` is 0.
        forward_params: The names of the inputs, in order.
        time_limit_seconds: Ends the search after this long, with the best size so far.
        distributed_sync_dir: Ignored: ranks agree through torch.distributed.
        memory: A budget below the device's own, such as "20GiB".

    Returns:
        The shape at that size for a tuple, a tuple of shapes for several, and otherwise the size; or None if nothing
        fits.

    Raises:
        UsageError: If a setting is wrong.
        WorkloadError: If the model fails for a reason other than its size.

    Example:
        >>> import batchfit, torch
        >>> get_model = lambda: torch.nn.Linear(4, 4)
        >>> brief = {"initial_value": 8, "n_attempts": 1, "use_subprocess": False, "memory": "4GiB"}
        >>> batchfit.find_max_minibatch(get_model, input_shapes=(-1, 4), **brief)
        (8, 4)
    """
    if input_shapes is not None and axis_to_maximize is not None:
        raise UsageError("input_shapes and axis_to_maximize both say what is searched; give one of them")
    if input_shapes is None and axis_to_maximize is None:
        raise UsageError("say what to search, with input_shapes or axis_to_maximize")
    if time_limit_seconds is not None and time_limit_seconds < 0:
        raise UsageError("time_limit_seconds must not be negative")
    spec = None if input_shapes is None else as_spec(with_fixed(input_shapes, fixed_axis or {}))
    options = {
        "shapes": spec,
        "axis": axis_to_maximize,
        "set": fixed_axis if spec is None else None,
        "device": device,
        "memory": memory,
        "mode": "infer" if inference_only else "train",
        "pause": delay,
        "start": initial_value,
        "max_trials": n_attempts,
        "factor_down": factor_down,
        "factor_up": factor_up,
        "memory_guide": bool(memory_guided),
        "memory_target": min(memory_target_fraction, 1.0),
        "max_growth": max_growth_multiplier if memory_guided else None,
        "time_limit": time_limit_seconds,
        "time_limit_after_loading": time_limit_seconds is not None,
        "tolerance": 0,
        "headroom": 0,
        # A remembered result would stand in for `initial_value`.
        "cache": False,
    }
    job = {
        "guess_shapes": True,
        "input_names": None if forward_params is None or isinstance(input_shapes, Mapping) else list(forward_params),
        "cuda_devices": gpu_indices(cuda_mem_devices),
    }
    if use_subprocess is None:
        use_subprocess = os.environ.get("BATCH_FINDER_SUBPROCESS", "").strip().lower() not in OFF
    with contextlib.nullcontext() if use_subprocess else InProcess(get_model, memory) as in_process:
        ranks = Ranks.current()
        if in_process:
            # A second process group cannot be made beside the job's own.
            options["gpus"] = 1
        report = search(get_model, options, {}, job=job, progress=True, ranks=ranks, start_in_process=in_process)
    size = report.recommended or report.largest
    if size is None or spec is None or isinstance(input_shapes, (str, Mapping)):
        return size
    shapes = tuple(tuple(each["shape"]) for each in call("shapes", {"size": size}, [spec])[0]["inputs"])
    return shapes if is_nested(input_shapes) else shapes[0]


def with_fixed(shapes: Shapes, fixed: Mapping[str, int]) -> Shapes:
    """`fixed_axis` gives a length to each symbol that the shapes use and their rules do not define."""
    if not isinstance(shapes, (str, Mapping)):
        return shapes
    text = shapes if isinstance(shapes, str) else " ".join(map(str, shapes.values()))
    open_symbols = set(re.findall(r"[^\W\d]\w*", text)) - set(re.findall(r"(\w+)\s*=", text))
    rules = [f"{name}={length}" for name, length in fixed.items() if name in open_symbols]
    if isinstance(shapes, str):
        return ", ".join([shapes.rstrip(", "), *rules])
    return (
        {**shapes, CONSTRAINTS_KEY: ", ".join(filter(None, [shapes.get(CONSTRAINTS_KEY), *rules]))} if rules else shapes
    )


def gpu_indices(devices: int | Sequence[int] | str | None) -> list[int]:
    if isinstance(devices, str):
        if devices.strip().lower() != "all":
            raise UsageError(f'cuda_mem_devices is {devices!r}; give an index, a list of them, or "all"')
        return [int(name.removeprefix("cuda:")) for name in Machine.read().gpus]
    return [] if devices is None else [devices] if isinstance(devices, int) else [int(index) for index in devices]
