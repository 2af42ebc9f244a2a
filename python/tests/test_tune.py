"""`tune` with real trials, and the time of a traced step."""

import pytest
import torch
from small import llama

import batchfit

KEPT = ["attention", "checkpointing", "fused-loss"]


def test_on_the_cpu_the_best_options_are_measured():
    lines = []
    tuning = batchfit.tune(
        llama(), seq_len=16, effective_batch=8, device="cpu", memory="3GiB", keep=KEPT, progress=lines.append
    )
    assert [(option.measured, option.batch, option.accumulation) for option in tuning.options] == [(True, 8, 1)] * 2
    assert {option.run["optimizer"] for option in tuning.options} == {"adamw", "adamw-fused"}
    assert tuning.options[0].samples_per_second >= tuning.options[1].samples_per_second > 0
    assert sum(line.startswith("Measuring") for line in lines) == 2 and tuning.warnings == []


def test_without_time_nothing_is_measured():
    tuning = batchfit.tune("tiny-llama", effective_batch=8, device="cpu", memory="3GiB", time_limit=0)
    assert tuning.timing == "nominal" and tuning.options and not any(option.measured for option in tuning.options)


def test_a_module_is_tuned_by_its_trace_whose_time_is_that_of_its_arithmetic():
    width, batch = 4096, 8192
    tuning = batchfit.tune(
        lambda: torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4))),
        (-1, width),
        batch=batch,
        gpu="3090",
        keep=[*KEPT, "optimizer"],
        progress=False,
    )
    # Three products a layer, but for the first one's input, at three quarters of the card's 35.6 TFLOPS.
    assert tuning.options[0].step_seconds == pytest.approx(11 * 2 * batch * width**2 / (0.75 * 35.6e12), rel=0.15)
