"""Two real ranks under DDP, of which only the second is short of memory."""

import os
from datetime import timedelta

import pytest
import torch
import transformers
from planned import examples, gradients, hold_only, pad, t5
from torch import distributed

import batchfit


def own_loop(rank):
    whole, model = t5(), hold_only(t5(), 40 if rank == 1 else 1000)
    data, parallel = examples(whole), torch.nn.parallel.DistributedDataParallel(model)
    plan = batchfit.plan(data, base_batch=5)
    other = batchfit.plan(data, base_batch=5, world_size=2, rank=1 - rank)
    fallback = plan.fallback(parallel)
    for rows, other_rows in zip(plan, other, strict=True):
        whole.zero_grad()
        expected = whole(**pad([data[row] for row in rows + other_rows])).loss
        expected.backward()
        loss = fallback.backward(pad([data[row] for row in rows]))
        torch.testing.assert_close((loss, gradients(model)), (expected, gradients(whole)), rtol=1e-4, atol=1e-5)
    assert (fallback.failures > 0) == (rank == 1)

    hold_only(model, 1 if rank == 1 else 1000)
    with pytest.raises(batchfit.NothingFitsError if rank == 1 else batchfit.WorkloadError):
        fallback.backward(pad(data[:2]))


def in_a_trainer():
    args = transformers.TrainingArguments("out", use_cpu=True, num_train_epochs=1, save_strategy="no")
    data, seen = examples(t5()), []
    trainer = transformers.Trainer(t5(), args, lambda batch: seen.extend(batch) or pad(batch), data)
    plan = batchfit.plan_trainer(trainer, base_batch=5)
    assert trainer.train().global_step == len(plan)
    both = [None, None]
    distributed.all_gather_object(both, seen)
    assert sorted(map(str, sum(both, []))) == sorted(map(str, data))

    hold_only(trainer.model, 40, in_backward=False)
    with pytest.raises(batchfit.WorkloadError, match="cannot retry"):
        trainer.train()


def run(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    store = distributed.FileStore("store", 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    own_loop(rank)
    in_a_trainer()


if __name__ == "__main__":
    # Imported once, before the fork.
    _ = transformers.Trainer, transformers.T5ForConditionalGeneration
    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
