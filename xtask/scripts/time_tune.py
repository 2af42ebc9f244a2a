"""Compares `tune` on the CPU with trying every option: `time_tune.py BATCHFIT`, with nothing else running.

Each option is trained by the plain loop below, which shares no code with the trials. They take turns in one process,
because a machine's speed drifts. A real try needs a process of its own, so the time for all has one start for each.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 256,
    "intermediate_size": 688,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "vocab_size": 8000,
}
FLAGS = ["--device", "cpu", "--memory", "2GiB", "--seq-len", "256", "--effective-batch", "16"]
# The plain loop has no fused loss.
KEPT = ["--keep", "fused-loss"]
# The first makes the optimizer's state.
ROUNDS = 5


def timer_of(option: dict[str, Any]) -> Callable[[], float]:
    """Builds the model, and returns what times one optimizer step."""
    import torch
    import transformers

    run, batch, accumulation = option["run"], option["batch"], option["accumulation"]
    config = transformers.AutoConfig.for_model(**CONFIG, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=run["attention"]).train()
    if every := run.get("checkpoint_every") or int(run.get("checkpointing", False)):
        model.gradient_checkpointing_enable()
        for place, block in enumerate(model.model.layers):
            block.gradient_checkpointing = place % every == 0
    optimizer = torch.optim.AdamW(model.parameters(), fused=run["optimizer"] == "adamw-fused")
    tokens = torch.randint(config.vocab_size, (batch, run["seq_len"]))

    def step() -> float:
        began = time.perf_counter()
        for _ in range(accumulation):
            model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - began

    return step


def main(batchfit: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(CONFIG))
        began = time.perf_counter()
        printed = subprocess.check_output(
            [batchfit, "tune", config, "--json", "--python", sys.executable, *FLAGS, *KEPT]
        )
    tune_seconds, options = time.perf_counter() - began, json.loads(printed)["options"]

    began = time.perf_counter()
    timers = [timer_of(options[0])]
    start_seconds = time.perf_counter() - began
    timers += map(timer_of, options[1:])
    steps = list(zip(*([step() for step in timers] for _ in range(ROUNDS)), strict=True))
    medians = [statistics.median(seconds[1:]) for seconds in steps]
    all_seconds = sum(start_seconds + sum(seconds) for seconds in steps)

    print("| Option | Batch | A step by `tune` | Trained |\n| --- | --- | --- | --- |")
    for option, median in zip(options, medians, strict=True):
        said = f"{option['step_seconds']:.2f} s{', measured' if option['measured'] else ''}"
        print(f"| {', '.join(option['changes'])} | {option['batch']} | {said} | {median:.2f} s |")
    print(f"\nThe winner has {min(medians) / medians[0]:.0%} of the best speed.")
    print(f"`tune` took {tune_seconds:.0f} s, {tune_seconds / all_seconds:.0%} of the {all_seconds:.0f} s for all.")


if __name__ == "__main__":
    main(*sys.argv[1:])
