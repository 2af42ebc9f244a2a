"""Trains as `trl TRAINER --config FILE` does, on made-up rows of the full length, and keeps nothing.

Its arguments: the trainer, the config, a scratch folder, the batch, a sequence's length, and the effective batch or 0.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

import datasets
import transformers

GENERATING = ("grpo", "rloo", "distillation")
# More than a confirmation makes. The trial is ended from outside.
STEPS = 100_000


def no_reward(completions: list[Any], **_: Any) -> list[float]:
    return [float(place % 2) for place in range(len(completions))]


def text_of(tokens: int, tokenizer: Any) -> str:
    """A text of at most so many tokens, with those that the tokenizer adds, and hardly fewer."""
    words = tokens
    while words > 1 and (count := len(tokenizer(" ".join(["a"] * words))["input_ids"])) > tokens:
        words = min(words - 1, words * tokens // count)
    return " ".join(["a"] * words)


def made_up_rows(trainer: str, length: int, arguments: Any, tokenizer: Any) -> list[dict[str, Any]]:
    if trainer in GENERATING:
        return [{"prompt": text_of(max(length - arguments.max_completion_length, 1), tokenizer)}]
    if trainer == "sft":
        return [{arguments.dataset_text_field: text_of(length, tokenizer)}]
    if trainer == "reward":
        # It drops a pair that is too long once each text has its end.
        return [dict.fromkeys(("chosen", "rejected"), text_of(length - 1, tokenizer))]
    reply = " " + text_of(length, tokenizer)
    if trainer == "kto":
        return [{"prompt": "a", "completion": reply, "label": label} for label in (True, False)]
    return [{"prompt": "a", "chosen": reply, "rejected": reply}]


def main(trainer: str, config: str, scratch: str, batch: int, length: int, effective_batch: int) -> None:
    splits: dict[str, Any] = {}
    # Before the script is imported, because that of an earlier release binds the function then.
    datasets.load_dataset = lambda *_, **__: splits
    script = importlib.import_module(f"trl.scripts.{trainer}")
    changes: dict[str, Any] = {"output_dir": scratch, "report_to": "none", "push_to_hub": False, "max_steps": STEPS}
    changes |= {"save_strategy": "no", "eval_strategy": "no", "eval_on_start": False, "load_best_model_at_end": False}
    if trainer not in GENERATING:
        changes["max_length"] = length
    if effective_batch:
        changes["gradient_accumulation_steps"] = effective_batch // batch
    words = ["--config", config, *(word for name, value in changes.items() for word in (f"--{name}", str(value)))]
    source, arguments, model, mixture = script.make_parser().parse_args_and_config(words, fail_with_unknown_args=False)

    arguments.resume_from_checkpoint = None
    if trainer in GENERATING:
        least = "min_tokens" if arguments.use_vllm else "min_new_tokens"
        arguments.generation_kwargs = {**(arguments.generation_kwargs or {}), least: arguments.max_completion_length}
    else:
        # A second micro-batch holds all that any later one does.
        arguments.gradient_accumulation_steps = min(arguments.gradient_accumulation_steps, 2)
    if hasattr(source, "reward_funcs"):
        source.reward_funcs, arguments.reward_weights = ["__main__.no_reward"], None
    if trainer == "sft":
        arguments.assistant_only_loss, arguments.completion_only_loss, arguments.dataset_kwargs = False, False, None

    # Earlier releases have this among the model's arguments.
    trusts = any(getattr(each, "trust_remote_code", False) for each in (arguments, model))
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        model.model_name_or_path, revision=model.model_revision, trust_remote_code=trusts
    )
    rows = made_up_rows(trainer, length, arguments, tokenizer)
    step = arguments.per_device_train_batch_size * arguments.gradient_accumulation_steps
    rows *= max(step, getattr(arguments, "generation_batch_size", None) or 0)
    source.dataset_name, mixture.datasets = "made-up", []
    splits[source.dataset_train_split] = datasets.Dataset.from_list(rows)
    script.main(source, arguments, model, mixture)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], *map(int, sys.argv[4:]))
