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


def test_a_reward_model_gets_both_replies_of_the_longest_pair():
    longest = max(len(f"{row['prompt']} {row[reply]}".split()) + 1 for row in DATA for reply in ("chosen", "rejected"))
    model = limited(llama(transformers.LlamaForSequenceClassification, num_labels=1), 2 * 6 * longest - 1)
    trainer = trl.RewardTrainer(model, trl.RewardConfig("out", **QUIET), None, DATA, processing_class=tokenizer())
    assert batchfit.fit_trainer(trainer, keep_effective_batch=False, **QUICK).largest == 5
    assert trainer.get_train_dataloader().total_batch_size == 5


@pytest.mark.parametrize(
    ("keep", "evaluated", "expected"), [(True, DATA, (3, 4, 4, 12, 8)), (False, None, (4, 1, 1, 4, 8))]
)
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
