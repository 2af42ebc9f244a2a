"""Sizes each library's trainer, really trains at the answer three times, and prints the peaks beside the budget.

    python trainers.py [CASE ...]

The first run is in the process that searched, as a user's is. Models come from the hub, and the text is made up.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import datasets
import torch
import transformers

import batchfit

MIB = 1 << 20
STEPS = 20
WORDS = "the of and to in is was for on that with as by at from it an be this are or not but have they one".split()
Sizes = dict[str, int]
DICE = random.Random(0)


def text(most_words: int) -> str:
    """Most are long, and some reach the limit, so that a batch is padded to near the longest."""
    return " ".join(DICE.choices(WORDS, k=min(int(DICE.triangular(4, most_words * 1.3, most_words)), most_words)))


def table(count: int, **columns: Callable[[], Any]) -> Any:
    return datasets.Dataset.from_dict({name: [make() for _ in range(count)] for name, make in columns.items()})


def arguments(kind: Any, sizes: Sizes, **more: Any) -> Any:
    quiet = {"save_strategy": "no", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True, "bf16": False}
    return kind(
        tempfile.mkdtemp(), max_steps=STEPS, eval_strategy="steps", eval_steps=STEPS // 2, **quiet, **more, **sizes
    )


def small_decoder(kind: Any = transformers.AutoModelForCausalLM, **more: Any) -> tuple[Any, Any]:
    """A narrow model with distilgpt2's vocabulary, since two cores have to train it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
    config = transformers.GPT2Config(n_embd=64, n_layer=4, n_head=4, **more)
    return kind.from_config(config), tokenizer


def sft(sizes: Sizes) -> Any:
    import trl

    (model, tokenizer), data = small_decoder(), table(2000, text=lambda: text(64))
    args = arguments(trl.SFTConfig, sizes, gradient_checkpointing=False)
    return trl.SFTTrainer(model, args, None, data, data.select(range(256)), tokenizer)


def pairs() -> Any:
    return table(2000, prompt=lambda: text(16), chosen=lambda: " " + text(48), rejected=lambda: " " + text(48))


def dpo(sizes: Sizes) -> Any:
    import trl

    (model, tokenizer), data = small_decoder(), pairs()
    args = arguments(trl.DPOConfig, sizes, gradient_checkpointing=False)
    return trl.DPOTrainer(model, small_decoder()[0], args, None, data, data.select(range(128)), tokenizer)


def reward(sizes: Sizes) -> Any:
    import trl

    (model, tokenizer), data = small_decoder(transformers.AutoModelForSequenceClassification, num_labels=1), pairs()
    args = arguments(trl.RewardConfig, sizes, gradient_checkpointing=False)
    return trl.RewardTrainer(model, args, None, data, data.select(range(256)), tokenizer)


def grpo(sizes: Sizes) -> Any:
    import trl

    (model, tokenizer), data = small_decoder(), table(500, prompt=lambda: text(96))
    args = arguments(trl.GRPOConfig, sizes, gradient_checkpointing=False, num_generations=4, max_completion_length=12)

    def length(completions: list[str], **_: Any) -> list[float]:
        return [float(len(each)) for each in completions]

    return trl.GRPOTrainer(model, length, args, data, data.select(range(16)), tokenizer)


def seq2seq(sizes: Sizes) -> Any:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    data = table(2000, input_ids=lambda: tokenizer(text(48)).input_ids, labels=lambda: tokenizer(text(16)).input_ids)
    beams = {"predict_with_generate": True, "generation_num_beams": 4, "generation_max_length": 16}
    args = arguments(transformers.Seq2SeqTrainingArguments, sizes, **beams)
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)

    def metrics(result: Any) -> dict[str, float]:
        return {"length": float((result.predictions > 0).sum(1).mean())}

    return transformers.Seq2SeqTrainer(model, args, collator, data, data.select(range(160)), compute_metrics=metrics)


def sentences(sizes: Sizes) -> Any:
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    model = st.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    data = table(2000, anchor=lambda: text(16), positive=lambda: text(64))
    args = arguments(st.SentenceTransformerTrainingArguments, sizes)
    return st.SentenceTransformerTrainer(
        model, args, data, data.select(range(512)), MultipleNegativesRankingLoss(model)
    )


def vision(sizes: Sizes) -> Any:
    small = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**small, image_size=112, patch_size=8),
        text_config=transformers.LlamaConfig(**small, vocab_size=1000),
        image_token_index=999,
    )

    def collate(rows: list[dict[str, Any]]) -> dict[str, Any]:
        ids = [torch.tensor([999] * 196 * row["images"] + [1] * 20) for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
        pixels = torch.rand(sum(row["images"] for row in rows), 3, 112, 112)
        return {"input_ids": padded, "attention_mask": padded > 0, "labels": padded, "pixel_values": pixels}

    data = table(2000, images=lambda: DICE.choice([1, 2, 2, 2]))
    args = arguments(transformers.TrainingArguments, sizes, remove_unused_columns=False)
    model = transformers.LlavaForConditionalGeneration(config)
    return transformers.Trainer(model, args, collate, data, data.select(range(256)))


def run_trainer(make: Callable[[Sizes], Any], budget: int, sizes: Sizes | None) -> Sizes:
    trainer = make(sizes or {})
    if sizes is None:
        print(batchfit.fit_trainer(trainer, memory=budget, keep_effective_batch=False), file=sys.stderr)
    trainer.train()
    return {name: getattr(trainer.args, name) for name in ("per_device_train_batch_size", "per_device_eval_batch_size")}


def run_lightning(budget: int, sizes: Sizes | None) -> Sizes:
    import lightning
    import timm

    class Classifier(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.net = timm.create_model("resnet18")

        def training_step(self, batch: Any, index: int) -> Any:
            return torch.nn.functional.cross_entropy(self.net(batch[0].float()), batch[1])

        validation_step = training_step

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters())

    data = torch.utils.data.TensorDataset(torch.ones(2048, 3, 128, 128, dtype=torch.uint8), torch.arange(2048) % 10)
    train, val = (torch.utils.data.DataLoader(data, (sizes or {}).get(name, 8)) for name in ("train", "val"))
    averaging = lightning.pytorch.callbacks.WeightAveraging()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    module, trainer = Classifier(), lightning.Trainer(max_steps=STEPS, callbacks=[averaging], **quiet)
    if sizes is None:
        report = batchfit.fit_lightning(trainer, module, train, val, memory=budget, keep_effective_batch=False)
        print(report, file=sys.stderr)
    trainer.fit(module, train, val)
    trainer.validate(module, val, verbose=False)
    return {"train": train.batch_size, "val": val.batch_size}


TRAINERS = {each.__name__: each for each in (sft, dpo, reward, seq2seq, sentences, grpo, vision)}
BUDGETS = {"seq2seq": 2304, "lightning": 1536, "vision": 1280}


def run_once(case: str, sizes: Sizes | None) -> None:
    budget = BUDGETS.get(case, 1792) * MIB
    sizes = run_lightning(budget, sizes) if case == "lightning" else run_trainer(TRAINERS[case], budget, sizes)
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))
    print("\n" + json.dumps({"sizes": sizes, "share": peak / budget, "budget": budget // MIB}))


def main(cases: list[str]) -> None:
    for case in cases or [*TRAINERS, "lightning"]:
        runs: list[dict[str, Any]] = []
        began = time.monotonic()
        for _ in range(3):
            command = [sys.executable, __file__, "--once", case, json.dumps(runs[0]["sizes"] if runs else None)]
            runs.append(json.loads(subprocess.check_output(command, text=True).splitlines()[-1]))
        shares = ", ".join(f"{run['share']:.0%}" for run in runs)
        sizes, seconds = list(runs[0]["sizes"].values()), time.monotonic() - began
        print(f"{case}: sizes {sizes} peak at {shares} of {runs[0]['budget']} MiB ({seconds:.0f} s)", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        run_once(sys.argv[2], json.loads(sys.argv[3]))
    else:
        main(sys.argv[1:])
