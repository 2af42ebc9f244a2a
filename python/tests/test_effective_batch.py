"""An effective batch leaves the training recipe alone."""

import subprocess
import sys
from pathlib import Path

import pytest
import same_run
import torch
import transformers
from planned import examples, gradients, hold_only, llama, pad, t5
from torch.utils.data import DataLoader, RandomSampler

import batchfit


def own_loss():
    def loss(outputs, labels, num_items_in_batch):
        logits = outputs.logits[:, :-1].transpose(1, 2)
        return torch.nn.functional.cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch

    trainer = same_run.plain()
    trainer.compute_loss_func = loss
    return trainer


def seq2seq():
    args = same_run.arguments(transformers.Seq2SeqTrainingArguments)
    return transformers.Seq2SeqTrainer(t5(), args, pad, examples(t5(), 90))


def streamed():
    class Data(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(examples(llama(), 300))

    return transformers.Trainer(llama(), same_run.arguments(accumulation=2), pad, Data())


@pytest.mark.parametrize("make", [same_run.plain, own_loss, seq2seq, same_run.sft, same_run.dpo])
def test_random_groups_have_the_losses_of_fixed_batches(make):
    same_run.assert_same_run(make)


def test_a_preference_batch_that_runs_out_of_memory_is_split_by_pairs():
    with pytest.warns(UserWarning, match="ran out of memory"):
        same_run.assert_same_run(same_run.dpo, lambda model: hold_only(model, 100))


def test_a_trainer_on_a_stream_has_them_too():
    grouped = streamed()
    batchfit.plan_trainer(grouped, buffer=50, max_tokens=60, effective_batch=True, random_groups=True)
    torch.testing.assert_close(same_run.losses(grouped), same_run.losses(streamed()), rtol=0, atol=1e-4)


def test_lightnings_recipe_has_the_losses_of_whole_batches():
    same_run.assert_lightning_follows_one_batch()


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
def test_two_ranks_have_the_losses_of_fixed_batches():
    ran = subprocess.run([sys.executable, Path(__file__).with_name("same_run.py")], capture_output=True, timeout=600)
    assert ran.returncode == 0, ran.stderr.decode()[-6000:]


def test_a_trainer_counts_its_tokens_and_resumes_in_the_middle_of_a_later_epoch():
    def trainer():
        made = same_run.plain(save_strategy="steps", save_steps=11, include_num_input_tokens_seen="all")
        batchfit.plan_trainer(made, base_batch=2, effective_batch=12)
        return made

    whole, resumed = trainer(), trainer()
    expected = same_run.losses(whole)
    torch.testing.assert_close(same_run.losses(resumed, "out/checkpoint-11"), expected)
    assert resumed.state.num_input_tokens_seen == whole.state.num_input_tokens_seen > 20 * 12 * 2
    assert whole.state.total_flos > 0


@pytest.mark.parametrize("options", [{"base_batch": 2}, {"max_tokens": 48, "pack": True, "seq_len": 24}])
def test_a_loop_of_ones_own_gets_the_gradient_of_a_samplers_fixed_batch(options):
    model, whole = llama(), llama()
    data = examples(model)

    def sampler():
        return RandomSampler(data, generator=torch.Generator().manual_seed(3))

    plan = batchfit.plan(data, sampler=sampler(), effective_batch=16, random_groups=True, **options)
    loader, fallback = plan.loader(data, pad, num_workers=1), plan.fallback(model)
    fixed = DataLoader(data, 16, sampler=sampler(), collate_fn=pad)
    for _ in range(2):
        assert len(loader) == 3 and sum(plan.groups()) == len(plan) > 3
        for step, batch in zip(loader, fixed, strict=True):
            whole.zero_grad()
            whole(**batch).loss.backward()
            fallback.backward(*step)
            torch.testing.assert_close(gradients(model), gradients(whole), rtol=1e-4, atol=1e-5)


def test_what_cannot_be_kept_is_refused():
    for options, words in [
        ({"random_groups": True}, "effective_batch"),
        ({"effective_batch": 2, "sampler": [0, 1, 2]}, "random_groups"),
        ({"effective_batch": 2, "random_groups": True, "sampler": [0, 1, 1]}, "each example once"),
        ({"effective_batch": 1, "world_size": 2, "rank": 0}, "at least 1 for each"),
    ]:
        with pytest.raises(batchfit.UsageError, match=words):
            list(batchfit.plan([3, 4, 5], base_batch=2, **options))
    with pytest.raises(batchfit.UsageError, match="reference model"):
        batchfit.plan_trainer(same_run.dpo(), model="gpt2", gpu="t4")
