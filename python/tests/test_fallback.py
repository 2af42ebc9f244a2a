import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from planned import PROFILE, examples, gradients, hold_only, llama, pad, t5
from torch.utils.data import DataLoader

import batchfit

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}


@pytest.mark.parametrize("make", [t5, llama])
def test_a_wrong_profile_finishes_the_epoch_with_the_unsplit_gradients(make):
    whole, cramped = make(), hold_only(make(), 60)
    data = examples(whole)
    profile = batchfit.Profile.load(PROFILE)
    wrong = {**profile, "target_len": 256 if make is t5 else None, "max_batch": 14}
    plan = batchfit.plan(data, profile=wrong)
    fallback, seen = plan.fallback(cramped), 0
    for batch in DataLoader(data, batch_sampler=plan, collate_fn=pad):
        whole.zero_grad()
        expected = whole(**batch).loss
        expected.backward()
        torch.testing.assert_close(fallback.backward(batch), expected, **ROUNDING)
        torch.testing.assert_close(gradients(cramped), gradients(whole), **ROUNDING)
        seen += len(batch["labels"])
    assert seen == len(data) and 1 <= fallback.failures <= 6


def test_batches_of_any_form_are_accumulated_with_a_loss_of_their_own():
    model, inputs, targets = torch.nn.Linear(3, 1), torch.randn(9, 3), torch.randn(9, 1)
    expected = torch.autograd.grad((model(inputs) - targets).square().mean(), model.weight)[0]

    def loss(model, part):
        if len(part[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return (model(part[0]) - part[1]).square().mean()

    batchfit.Fallback(model).backward((inputs[:2], targets[:2]), (inputs[2:], targets[2:]), compute_loss=loss)
    torch.testing.assert_close(model.weight.grad, expected)


def test_what_splitting_cannot_cure_is_raised():
    batch = pad(examples(llama(), 4))
    with pytest.raises(batchfit.NothingFitsError, match="alone"):
        batchfit.Fallback(hold_only(llama(), 1)).backward(batch)
    with pytest.raises(IndexError):
        batchfit.Fallback(llama()).backward({**batch, "input_ids": batch["input_ids"] + 1000})
    with pytest.raises(batchfit.UsageError, match="SyncBatchNorm"):
        batchfit.Fallback(torch.nn.Sequential(torch.nn.SyncBatchNorm(2)))


def train(model, folder, resume=None, **settings):
    kind = "Seq2Seq" if model.config.is_encoder_decoder else ""
    settings = {"num_train_epochs": 2, "optim": "sgd", "learning_rate": 0.05, "save_strategy": "no", **settings}
    args = getattr(transformers, f"{kind}TrainingArguments")(folder, use_cpu=True, disable_tqdm=True, **settings)
    trainer = getattr(transformers, f"{kind}Trainer")(model, args, pad, examples(model))
    plan = batchfit.plan_trainer(trainer, base_batch=6)
    result = trainer.train(resume)
    assert result.global_step == 2 * -(-len(plan) // args.gradient_accumulation_steps)
    return result.training_loss, model.state_dict()


@pytest.mark.parametrize("make", [t5, llama])
def test_a_trainer_that_runs_out_of_memory_ends_with_the_same_weights(make):
    expected = train(make(), "whole", gradient_accumulation_steps=2)
    model = make()
    # The first batch passes, so that the failure spoils gradients which are not its own.
    first = model.register_forward_hook(lambda *_: first.remove() or hold_only(model, 60) and None)
    with pytest.warns(UserWarning, match="ran out of memory"):
        torch.testing.assert_close(train(model, "split", gradient_accumulation_steps=2), expected, **ROUNDING)


def test_a_trainer_resumes_in_the_middle_of_a_later_epoch():
    _, expected = train(t5(), "run", save_strategy="steps", save_steps=7)
    torch.testing.assert_close(train(t5(), "run", resume="run/checkpoint-7")[1], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
def test_ranks_stay_in_step_or_fail_together():
    ran = subprocess.run(
        [sys.executable, Path(__file__).with_name("planned_ranks.py")], capture_output=True, timeout=300
    )
    assert ran.returncode == 0, ran.stderr.decode()
