import pickle

import numpy
import pytest
import torch
from planned import PROFILE, examples, hold_only, llama, pad, t5
from torch.utils.data import DataLoader

import batchfit

PAIRS = [(5 + row * row % 97, 1 + row * 7 % 31) for row in range(200)]


def test_every_form_of_lengths_gives_the_same_plan(tmp_path):
    (tmp_path / "lengths.csv").write_text("".join(f"{source},{target}\n" for source, target in PAIRS))
    dataset = [{"input_ids": [1] * source, "labels": torch.ones(target)} for source, target in PAIRS]
    expected = list(batchfit.plan(tmp_path / "lengths.csv", base_batch=4, seed=3))
    for lengths in (PAIRS, numpy.array(PAIRS), torch.tensor(PAIRS), dataset):
        assert list(batchfit.plan(lengths, base_batch=4, seed=3)) == expected
    assert batchfit.plan([{"input_ids": [1] * 6, "labels": [1] * 6}], max_tokens=6).summary().tokens == 6


def test_a_loader_gets_each_example_once_an_epoch_and_can_resume():
    plan = batchfit.plan(PAIRS, max_tokens=500)
    loader = DataLoader(range(200), batch_sampler=plan, collate_fn=list)
    first, second = list(loader), list(loader)
    assert sorted(sum(first, [])) == sorted(sum(second, [])) == list(range(200))
    assert first != second and len(first) == len(second) == len(loader) == plan.summary().steps
    plan.set_epoch(1, start_step=5)
    assert (len(loader), list(loader), len(loader)) == (len(second) - 5, second[5:], len(second))


@pytest.mark.parametrize(
    ("lengths", "options", "words"),
    [
        ([5], {}, "base_batch"),
        ([5, -1], {"base_batch": 2}, "row 1"),
        ([5, "text"], {"base_batch": 2}, "row 1"),
        ([(5, 1), 5], {"base_batch": 2}, "2 source lengths but 1"),
        (iter([5]), {"base_batch": 2}, "has a length"),
        ([5, 9], {"max_tokens": 8}, r"row 1 \(9 tokens\)"),
        ([5, 5], {"base_batch": 2, "world_size": 2}, "needs a rank"),
        ([5, 5], {"base_batch": 2, "world_size": 2, "rank": 2}, "below world_size"),
        ([5], {"base_batch": 2, "start_step": 1}, "`start_step` is no keyword"),
        ([5], {"profile": {"schema": 1}}, "not a profile"),
    ],
)
def test_bad_input_names_its_cause(lengths, options, words):
    with pytest.raises(batchfit.UsageError, match=words):
        batchfit.plan(lengths, **options)


@pytest.mark.parametrize("make", [t5, llama])
def test_the_collator_truncates_to_the_limit(make):
    data = examples(make())
    with pytest.warns(UserWarning, match="must be truncated"):
        plan = batchfit.plan(data, max_tokens=16, too_long="truncate")
    batches = list(DataLoader(data, batch_sampler=plan, collate_fn=pickle.loads(pickle.dumps(plan.collator(pad)))))
    assert sum(len(batch["labels"]) for batch in batches) == len(data)
    assert max(batch["input_ids"].numel() + batch["labels"].numel() * (make is t5) for batch in batches) == 16


def test_packed_examples_have_the_loss_that_they_have_apart():
    model = llama()
    data = examples(model)
    plan = batchfit.plan(data, max_tokens=192, pack=True, seq_len=48)
    rows = next(iter(plan))
    packed = plan.collator()([data[row] for row in rows])
    assert packed["input_ids"].shape == (4, 48) and len(rows) > 8
    torch.testing.assert_close(model(**packed).loss, model(**pad([data[row] for row in rows])).loss)


@pytest.mark.parametrize("make", [t5, llama])
def test_generation_keeps_the_order_even_when_batches_are_split(make):
    model = make().eval()
    prompts = [example["input_ids"] for example in examples(model, 12)]
    start = (lambda prompt: 1) if make is t5 else len
    alone = [model.generate(torch.tensor([ids]), max_new_tokens=3)[0, start(ids) :].tolist() for ids in prompts]
    hold_only(model, 40, in_backward=False)
    assert batchfit.generate(model, prompts, max_new_tokens=3, base_batch=5) == alone


def test_a_profile_gives_the_batch_at_its_own_lengths_and_refuses_what_is_no_length():
    profile = batchfit.Profile.load(PROFILE)
    longest = profile.curve[-1]
    assert profile.batch_size(longest["seq_len"], longest["target_len"], threshold=1) == longest["max_batch"]
    assert profile.batch_size(64, None) == profile.batch_size(64) < profile.batch_size(64, threshold=1)
    for wrong in ({"seq_len": -1}, {"seq_len": 2.5}, {"seq_len": 8, "threshold": 90}):
        with pytest.raises(batchfit.UsageError):
            profile.batch_size(**wrong)
