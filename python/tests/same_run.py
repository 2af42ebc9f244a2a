"""The same recipe with fixed batches and with an effective batch. As a script, it compares them on two real ranks."""

import os
import sys
from datetime import timedelta

import torch
import transformers
from planned import examples, llama, pad, t5
from torch import distributed

import batchfit

STEPS, EFFECTIVE = 20, 12


def ranks():
    return distributed.get_world_size() if distributed.is_initialized() else 1


def arguments(kind=transformers.TrainingArguments, accumulation=1, **settings):
    usual = {"max_steps": STEPS, "logging_steps": 1, "learning_rate": 0.01, "save_strategy": "no", "bf16": False}
    sizes = {"per_device_train_batch_size": EFFECTIVE // ranks() // accumulation}
    settings = {**usual, **sizes, "gradient_accumulation_steps": accumulation, **settings}
    return kind("out", use_cpu=True, disable_tqdm=True, report_to=[], **settings)


def tokenizer():
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{id}": id for id in range(50)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w1")


def texts(*columns):
    import datasets

    rows = examples(t5(), 96 * len(columns))
    words = ["".join(f" w{id}" for id in row["input_ids"]) for row in rows]
    return datasets.Dataset.from_dict({name: words[at :: len(columns)] for at, name in enumerate(columns)})


def plain(**settings):
    return transformers.Trainer(llama(), arguments(accumulation=2, **settings), pad, examples(llama(), 96))


def sft():
    import trl

    args = arguments(trl.SFTConfig, accumulation=2, gradient_checkpointing=False)
    return trl.SFTTrainer(llama(), args, train_dataset=texts("prompt", "completion"), processing_class=tokenizer())


def dpo():
    import trl

    args = arguments(trl.DPOConfig, accumulation=2, gradient_checkpointing=False, max_length=40)
    data = texts("prompt", "chosen", "rejected")
    return trl.DPOTrainer(llama(), llama(), args=args, train_dataset=data, processing_class=tokenizer())


def losses(trainer, resume=None):
    trainer.train(resume)
    return torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])


def assert_same_run(make, cramp=lambda model: None):
    fixed, grouped = make(), make()
    cramp(grouped.model)
    plan = batchfit.plan_trainer(grouped, base_batch=2, effective_batch=True, random_groups=True)
    expected = losses(fixed)
    assert len(expected) == STEPS
    torch.testing.assert_close(losses(grouped), expected, rtol=0, atol=1e-4)
    assert max(plan.groups()) > 1 and grouped.state.epoch == fixed.state.epoch


def assert_lightning_follows_one_batch(**placement):
    """The recipe of docs/dynamic-batching.md, beside whole batches of the same examples."""
    import lightning

    data, seen = examples(t5(), 96), []
    options = {"base_batch": 2, "effective_batch": EFFECTIVE, "random_groups": True}

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.automatic_optimization = t5(), False

        def train_dataloader(self):
            return batchfit.plan(data, **options).loader(data, pad)

        def training_step(self, step):
            optimizer = self.optimizers()
            optimizer.zero_grad()
            total = 0
            for batch, weight in zip(step, batchfit.loss_weights(step, self.model), strict=True):
                loss = self.model(**batch).loss * weight
                self.manual_backward(loss)
                total += loss.detach()
            optimizer.step()
            seen.append(self.trainer.strategy.reduce(total))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(accelerator="cpu", max_steps=STEPS, use_distributed_sampler=False, **quiet, **placement)
    trainer.fit(Module())

    model, whole = t5(), batchfit.plan(data, **{**options, "base_batch": EFFECTIVE}, world_size=1)
    optimizer, expected = torch.optim.SGD(model.parameters(), 0.05), []
    for rows in [*whole, *whole, *whole][:STEPS]:
        optimizer.zero_grad()
        expected.append(model(**pad([data[row] for row in rows])).loss)
        expected[-1].backward()
        optimizer.step()
    torch.testing.assert_close(torch.stack(seen), torch.stack(expected), rtol=0, atol=1e-4)


def run(rank):
    from lightning.pytorch.plugins.environments import LightningEnvironment

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    store = distributed.FileStore("store", 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    for make in (plain, sft, dpo):
        assert_same_run(make)
    assert_lightning_follows_one_batch(devices=2, strategy="ddp", plugins=[LightningEnvironment()])


if __name__ == "__main__":
    import trl

    # Imported once, before the fork.
    _ = trl.SFTTrainer, trl.DPOTrainer, transformers.T5ForConditionalGeneration, __import__("lightning")
    sys.exit(torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork"))
