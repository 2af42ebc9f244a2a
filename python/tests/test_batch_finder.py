"""Each usage that batch-finder 0.6.0 documents, and each of its faults."""

import os
import resource

import pytest
import torch

import batchfit
from batchfit import find_max_minibatch

LIMIT = 37


class Capped(torch.nn.Module):
    """Asks the allocator for more than any machine has once `axis` of its first input is too long."""

    def __init__(self, axis=0):
        super().__init__()
        self.axis, self.scale = axis, torch.nn.Parameter(torch.ones(1))

    def check(self, x):
        if x.shape[self.axis] > LIMIT:
            torch.empty(1 << 50)
        return x * self.scale

    def forward(self, x):
        return self.check(x)


class Pair(Capped):
    def forward(self, x, y):
        return self.check(x).sum() + y.sum()


def here(get_model, *args, **options):
    return find_max_minibatch(get_model, *args, use_subprocess=False, memory="4GiB", **options)


def test_the_constants_are_batch_finders():
    assert batchfit.FINDER_CONSTRAINTS_KEY == batchfit.CONSTRAINTS_KEY == "#constraints"
    assert batchfit.DEFAULT_FORWARD_PARAMS_CAUSAL_LM[0] == "input_ids"


@pytest.mark.parametrize(
    ("get_model", "options", "expected"),
    [
        (Capped, {"input_shapes": (-1, 64, 256)}, (37, 64, 256)),
        (lambda: Capped(2), {"input_shapes": [4, 8, -1]}, (4, 8, 37)),
        (Capped, {"input_shapes": (-1, 4, -1.5, 16)}, (37, 4, 56, 16)),
        (Pair, {"input_shapes": [(-1, 8), (-2, 3)], "forward_params": ["x", "y"]}, ((37, 8), (74, 3))),
        (Pair, {"input_shapes": (-1, 8)}, (37, 8)),
        (lambda: Pair(2), {"input_shapes": "(23, b, t, 45),(b, t, 12), t=1.5b, b=-1"}, 24),
        (Pair, {"input_shapes": {"y": "(b), int", "x": "(2b, d)", "#constraints": "b=-1"}, "fixed_axis": {"d": 3}}, 18),
        (lambda: Capped(1), {"axis_to_maximize": "seq_len", "fixed_axis": {"batch_size": 2}}, 37),
        (Capped, {"input_shapes": (-1, 2), "inference_only": True, "device": torch.device("cpu")}, (37, 2)),
        (Capped, {"input_shapes": (-1, 2), "initial_value": 99, "factor_down": 3.0, "time_limit_seconds": 99}, (37, 2)),
        (Capped, {"input_shapes": (-1, 2), "initial_value": 2, "n_attempts": 3, "memory_guided": False}, (8, 2)),
        (Capped, {"input_shapes": (-1, 2), "time_limit_seconds": 0}, None),
        (lambda: Capped(1), {"input_shapes": (-1, 38)}, None),
    ],
)
def test_return_forms(get_model, options, expected):
    assert here(get_model, **options) == expected


def test_a_model_without_weights_is_differentiated_by_its_inputs():
    class Bare(torch.nn.Module):
        def forward(self, x):
            return {"out": Capped().requires_grad_(False)(x)}

    assert here(Bare, input_shapes=(-1, 2)) == (37, 2)


@pytest.mark.long
def test_isolation_really_starts_even_for_a_lambda():
    caller = os.getpid()
    elsewhere = lambda: Capped() if os.getpid() != caller else None  # noqa: E731
    assert find_max_minibatch(elsewhere, input_shapes=(-1, 2), inference_only=True, memory="2GiB") == (37, 2)


def test_the_variable_turns_isolation_off_and_the_caller_keeps_its_state(monkeypatch):
    monkeypatch.setenv("BATCH_FINDER_SUBPROCESS", "Off")
    built, state, limit = [], torch.get_rng_state(), resource.getrlimit(resource.RLIMIT_DATA)
    find_max_minibatch(lambda: built.append(Capped()) or built[0], input_shapes=(-1, 2), memory="4GiB")
    assert built[0].scale.item() != 1, "an optimizer stepped"
    assert torch.equal(state, torch.get_rng_state()) and limit == resource.getrlimit(resource.RLIMIT_DATA)


def test_a_budget_without_a_unit_is_a_usage_error():
    with pytest.raises(batchfit.UsageError, match="with its unit"):
        find_max_minibatch(Capped, input_shapes=(-1, 2), use_subprocess=False, memory="24")


def test_a_bug_is_not_out_of_memory():
    with pytest.raises(batchfit.WorkloadError, match="mat1 and mat2 shapes cannot be multiplied"):
        here(lambda: torch.nn.Linear(3, 3), input_shapes=(-1, 4))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"axis_to_maximize": "batch_sise"}, "batch_sise(.|\n)*batch_size"),
        ({"axis_to_maximize": "batch_size", "fixed_axis": {"seqlen": 3}}, "seqlen"),
        ({"input_shapes": {"x": "(d, b, t), int", "#constraints": "t=2b, b=-1"}}, "`d`"),
        ({"input_shapes": {"z": "(b)", "#constraints": "b=-1"}}, "no parameter `z`"),
        ({"input_shapes": (-1, 2), "axis_to_maximize": "batch_size"}, "one of them"),
        ({"input_shapes": (4, 2)}, "-1"),
        ({"input_shapes": (-1, 2), "time_limit_seconds": -1}, "negative"),
        ({"input_shapes": (-1, 2), "cuda_mem_devices": "some"}, "cuda_mem_devices"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        here(Capped, **options)
