"""Real Trainer and Lightning runs, with the sizes that batchfit gives them."""

import lightning
import torch
import transformers

import batchfit

QUICK = {"memory": "2GiB", "confirm": False, "headroom": 0, "progress": False}


def cap(batch, limit):
    if batch > limit:
        torch.empty(1 << 50)


def test_a_trainer_keeps_its_effective_batch(tmp_path):
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=50, bos_token_id=0, eos_token_id=0)
    model, seen = transformers.GPT2LMHeadModel(config), []

    def watch(model, args, kwargs):
        seen.append((model.training, len(kwargs["input_ids"])))
        cap(kwargs["input_ids"].numel(), 9 * 20 if model.training else 13 * 20)

    def collate(examples):
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(each["input_ids"]) for each in examples], batch_first=True)
        return {"input_ids": ids, "labels": ids}

    model.register_forward_pre_hook(watch, with_kwargs=True)
    data = [{"input_ids": [1] * (20 if row == 17 else 3 + row % 4), "text": "words"} for row in range(48)]
    args = transformers.TrainingArguments(
        tmp_path, per_device_train_batch_size=12, gradient_accumulation_steps=2, num_train_epochs=1, save_strategy="no"
    )
    batchfit.fit_training_arguments(args, model, train_dataset=data, data_collator=collate, **{**QUICK, "start": 8})
    assert (args.per_device_train_batch_size, args.gradient_accumulation_steps) == (8, 3)
    assert args.per_device_eval_batch_size == 13 and seen == []

    trainer = transformers.Trainer(model, args, data_collator=collate, train_dataset=data, eval_dataset=data)
    assert trainer.train().global_step == 2 and trainer.evaluate()["eval_loss"] > 0
    assert set(seen) == {(True, 8), (False, 13), (False, 9)}


def test_a_lightning_run_builds_its_schedule_from_the_new_sizes():
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            cap(len(batch[0]), 9)
            return self.layer(batch[0]).sum()

        def validation_step(self, batch, index):
            cap(len(batch[0]), 13)
            self.log("loss", self.layer(batch[0]).sum())

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters())
            self.planned = self.trainer.estimated_stepping_batches
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=self.planned)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    class Data(lightning.LightningDataModule):
        def __init__(self, batch_size=24, eval_batch_size=1):
            super().__init__()
            self.save_hyperparameters()

        def setup(self, stage):
            self.rows = torch.utils.data.TensorDataset(torch.rand(96, 4))

        def train_dataloader(self):
            return torch.utils.data.DataLoader(self.rows, self.hparams.batch_size)

        def val_dataloader(self):
            return torch.utils.data.DataLoader(self.rows, self.hparams.eval_batch_size)

    module, data = Module(), Data()
    trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    state = torch.get_rng_state()
    batchfit.fit_lightning(trainer, module, data, **{**QUICK, "start": 8})
    assert (data.hparams.batch_size, trainer.accumulate_grad_batches, data.hparams.eval_batch_size) == (8, 3, 13)
    assert torch.equal(state, torch.get_rng_state())

    trainer.fit(module, data)
    assert trainer.global_step == module.planned == 4
