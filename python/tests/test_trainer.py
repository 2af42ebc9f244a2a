"""Real runs of transformers' Trainer, with the sizes that batchfit gives it."""

import random
import socket
import threading

import pytest
import torch
import transformers
from small import QUICK, QUIET, fail_above, limited, llama, pad, t5

import batchfit

MIB = 1 << 20
DICE = random.Random(0)
ROWS = [{"input_ids": DICE.choices(range(2, 40), k=20 if row == 17 else 3 + row % 4), "text": "a"} for row in range(48)]


def arguments(batch=8, accumulation=1, kind=transformers.TrainingArguments, **more):
    sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
    return kind("out", **sizes, **QUIET, num_train_epochs=1, logging_steps=1, **more)


def sizes_of(args):
    return args.per_device_train_batch_size, args.gradient_accumulation_steps, args.per_device_eval_batch_size


def test_a_run_is_the_one_that_typing_the_sizes_gives_and_nothing_else_changes(tmp_path):
    class Diary(transformers.TrainerCallback):
        def __init__(self):
            self.steps, self.lock, self.file = 0, threading.Lock(), open(tmp_path / "open.txt", "a")

        def on_step_end(self, *_, **__):
            self.steps += 1
            print("step", file=self.file, flush=True)
            torch.save(self.steps, tmp_path / "steps.pt")

    def make(*sizes):
        dice = torch.Generator().manual_seed(0)

        def noisy(rows):
            batch = pad(rows)
            return {**batch, "input_ids": batch["input_ids"] + torch.randint(2, (), generator=dice)}

        model = limited(llama(attention_dropout=0.1), 9 * 20, 13 * 20)
        return transformers.Trainer(model, arguments(*sizes), noisy, ROWS, ROWS, callbacks=[Diary()])

    def losses(trainer):
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    def state(trainer):
        files = {
            path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*") if "cache" not in path.parts
        }
        weights = [weight.tolist() for weight in trainer.model.parameters()]
        callbacks = [(each, dict(vars(each))) for each in trainer.callback_handler.callbacks]
        return files, weights, callbacks, dict(vars(trainer.state)), torch.get_rng_state().tolist(), random.getstate()

    trainer = make(12, 2)
    before = state(trainer)
    report = batchfit.fit_trainer(trainer, **QUICK)
    assert sizes_of(trainer.args) == (8, 3, 13) and state(trainer) == before and trainer.optimizer is None
    assert (report.recommended, report.accumulation["steps"], report.evaluation.largest) == (8, 3, 13)
    assert not report.warnings and "gradient_accumulation_steps to 3" in repr(report)
    fitted = losses(trainer)
    assert trainer.evaluate()["eval_loss"] > 0 and len(fitted) == 2 and fitted == losses(make(8, 3))


@pytest.mark.long
def test_a_subclass_that_runs_the_model_three_times_takes_three_times_the_memory_for_each_example():
    class Thrice(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            return sum(model(**inputs).loss for _ in range(3))

    def bytes_for_each_example(kind):
        model = llama(attn_implementation="eager", num_hidden_layers=12, num_attention_heads=4)
        trainer = kind(model, arguments(1), pad, [{"input_ids": [2] * 200}] * 9)
        first, *_, last = batchfit.fit_trainer(trainer, keep_effective_batch=False, **QUICK).trials
        return (last.peak_bytes - first.peak_bytes) / (last.size - first.size)

    assert bytes_for_each_example(Thrice) / bytes_for_each_example(transformers.Trainer) == pytest.approx(3, rel=0.25)


@pytest.mark.long
def test_evaluation_generates_with_its_beams_and_piles_up_every_prediction():
    def watch(layer, inputs, output):
        if inputs[0].shape[1] == 1:
            tokens.append(None)
            # Only at the last of 11 tokens, which a model that ends early never reaches.
            fail_above(len(output) * (len(tokens) == 11), 3 * 5)
        else:
            tokens.clear()

    def metrics(result):
        fail_above(abs(max(len(result.predictions), len(result.label_ids)) - 48), 0)
        raise ValueError("only one class is present")

    model, tokens = t5(), []
    model.lm_head.register_forward_hook(lambda layer, inputs, logits: logits.index_fill(-1, torch.tensor(1), 50.0))
    model.lm_head.register_forward_hook(watch)
    beams = {"predict_with_generate": True, "generation_num_beams": 3, "generation_max_length": 12}
    args = arguments(2, kind=transformers.Seq2SeqTrainingArguments, **beams, eval_accumulation_steps=4)
    trainer = transformers.Seq2SeqTrainer(model, args, pad, ROWS, {"one": ROWS, "two": ROWS}, compute_metrics=metrics)
    assert batchfit.fit_trainer(trainer, **QUICK).evaluation.recommended == args.per_device_eval_batch_size == 5


@pytest.mark.long
def test_predictions_that_cannot_fit_change_nothing():
    many = [{"input_ids": [2] * 64}] * 2000
    trainer = transformers.Trainer(
        llama(vocab_size=20_000), arguments(3), pad, ROWS, many, compute_metrics=lambda _: {}
    )
    with pytest.raises(batchfit.NothingFitsError, match="preprocess_logits_for_metrics"):
        batchfit.fit_trainer(trainer, keep_effective_batch=False, max=2, **QUICK)
    assert sizes_of(trainer.args) == (3, 1, 8)


@pytest.mark.long
def test_loader_workers_an_own_optimizer_and_the_callers_data_count():
    def collate(rows):
        in_worker = torch.utils.data.get_worker_info() is not None
        fail_above(len(rows) * in_worker, 4)
        return pad(rows)

    class Heavy(torch.optim.SGD):
        def __init__(self, weights):
            super().__init__(weights)
            self.size = 100 * MIB

        def step(self, closure=None):
            self.held = torch.ones(self.size, dtype=torch.uint8)

    model, held_here = llama(), torch.ones(500 * MIB, dtype=torch.uint8)
    synced = {"gradient_accumulation_kwargs": {"sync_each_batch": True}}
    args = arguments(4, 2, dataloader_num_workers=1, accelerator_config=synced)
    trainer = transformers.Trainer(model, args, collate, ROWS, optimizers=(Heavy(model.parameters()), None))
    report = batchfit.fit_trainer(trainer, keep_effective_batch=False, max=5, **QUICK)
    loaded = report.memory[0]["loaded_bytes"]
    assert (
        report.largest == 4 and loaded > len(held_here) + 500 * MIB and report.trials[0].peak_bytes > loaded + 100 * MIB
    )


@pytest.mark.long
def test_arguments_are_sized_before_there_is_a_trainer():
    args, model = arguments(3, 2), limited(llama(), 5 * 20, 13 * 20)
    batchfit.fit_training_arguments(
        args, model, train_dataset=ROWS, data_collator=pad, keep_effective_batch=False, **QUICK
    )
    assert sizes_of(args) == (5, 2, 13)
    assert transformers.Trainer(model, args, pad, ROWS).train().global_step == 5


def test_what_trials_cannot_stand_for_is_refused_before_any():
    class Fixed(transformers.Trainer):
        def get_train_dataloader(self):
            return torch.utils.data.DataLoader(self.train_dataset, 6, collate_fn=pad)

    with pytest.raises(batchfit.UsageError, match="does not follow args.per_device_train_batch_size"):
        batchfit.fit_trainer(Fixed(llama(), arguments(), pad, ROWS))
    with pytest.raises(batchfit.UsageError, match="no train_dataset"):
        batchfit.fit_trainer(transformers.Trainer(llama(), arguments()))
    with pytest.raises(batchfit.UsageError, match="no Trainer"):
        batchfit.fit_trainer(llama())
    trainer = transformers.Trainer(llama(), arguments(), pad, ROWS)
    with (
        socket.socket() as trainer.connection,
        pytest.raises(batchfit.UsageError, match="socket.*take that object off"),
    ):
        batchfit.fit_trainer(trainer, **QUICK)
