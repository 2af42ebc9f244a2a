"""Real runs of TRL's trainers. The recipes run DPO."""

import datasets
import peft
import pytest
import transformers
import trl
from small import QUICK, QUIET, limited, llama, tokenizer, triplets

import batchfit

DATA = datasets.Dataset.from_list(triplets(24))


def test_sft_takes_text_and_trains_at_the_size_that_was_set():
    texts = DATA.map(lambda row: {"text": row["prompt"]}, remove_columns=DATA.column_names)
    # The longest text has 10 words and its end.
    model, args = (
        limited(llama(), 5 * 11),
        trl.SFTConfig("out", per_device_train_batch_size=8, num_train_epochs=1, **QUIET),
    )
    trainer = trl.SFTTrainer(model, args, None, texts, processing_class=tokenizer(), peft_config=peft.LoraConfig())
    report = batchfit.fit_trainer(trainer, **QUICK)
    assert (args.per_device_train_batch_size, args.gradient_accumulation_steps, report.warnings) == (4, 2, [])
    assert trainer.train().global_step == 3


@pytest.mark.long
def test_a_reward_model_gets_both_replies_of_the_longest_pair():
    longest = max(len(f"{row['prompt']} {row[reply]}".split()) + 1 for row in DATA for reply in ("chosen", "rejected"))
    model = limited(llama(transformers.LlamaForSequenceClassification, num_labels=1), 2 * 6 * longest - 1)
    trainer = trl.RewardTrainer(model, trl.RewardConfig("out", **QUIET), None, DATA, processing_class=tokenizer())
    assert batchfit.fit_trainer(trainer, keep_effective_batch=False, **QUICK).largest == 5
    assert trainer.get_train_dataloader().total_batch_size == 5


@pytest.mark.parametrize(
    ("keep", "evaluated", "expected"), [(True, DATA, (3, 4, 4, 12, 8)), (False, None, (4, 1, 1, 4, 8))]
)
@pytest.mark.long
def test_grpo_generates_to_the_end_in_whole_groups(keep, evaluated, expected):
    # So many rows of the longest prompt and a whole completion fit.
    model = limited(llama(), (3 if keep else 5) * (10 + 6))
    groups = {"num_generations": 4, "max_completion_length": 6, "mask_truncated_completions": True}
    args = trl.GRPOConfig("out", per_device_train_batch_size=12, max_steps=2, **groups, **QUIET)
    trainer = trl.GRPOTrainer(
        model,
        lambda completions, **_: list(map(len, completions)),
        args,
        DATA,
        evaluated and evaluated.select([0, 3]),
        tokenizer(),
    )
    batchfit.fit_trainer(trainer, keep_effective_batch=keep, **QUICK)
    names = (
        "per_device_train_batch_size",
        "gradient_accumulation_steps",
        "steps_per_generation",
        "generation_batch_size",
    )
    assert (*(getattr(args, name) for name in names), args.per_device_eval_batch_size) == expected
    assert trainer.train().global_step == 2


@pytest.mark.long
def test_a_config_is_probed_through_trls_own_script_on_pairs_of_the_full_length(tmp_path):
    llama().save_pretrained("model")
    tokenizer().save_pretrained("model")
    keys = {"model_name_or_path": "model", "dataset_name": "not/here", "output_dir": "out", "max_length": 16}
    keys |= {"per_device_train_batch_size": "auto", "loss_type": "sigmoid", "use_cpu": True, "bf16": False}
    (tmp_path / "dpo.yaml").write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
    resolved = batchfit.resolve_file("dpo.yaml", strategy="probe", memory="3GiB", min=3, max=3)
    report = resolved.training.report
    assert resolved.batch_size == 3 and report.confirmed and report.trials[-1]["batch_seen"] == 2 * 3
    assert not (tmp_path / "out").exists()
