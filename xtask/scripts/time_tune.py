"""Compares `tune` on the CPU with trying every option: `time_tune.py BATCHFIT`, with nothing else running.

Each option is then trained in a process of its own, by the plain loop below, which shares no code with the trials.
"""

import json
import subprocess
import sys
import tempfile
import time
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
FLAGS = ["--device", "cpu", "--memory", "2GiB", "--seq-len", "256", "--effective-batch", "32"]
# The first makes the optimizer's state, and is not timed.
STEPS = 3


def samples_per_second(option: dict[str, Any]) -> float:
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
    seconds = []
    for _ in range(STEPS):
        began = time.perf_counter()
        for _ in range(accumulation):
            model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - began)
    return float(batch * accumulation / min(seconds[1:]))


def timed(command: list[str]) -> tuple[Any, float]:
    began = time.perf_counter()
    return json.loads(subprocess.check_output(command)), time.perf_counter() - began


def main(batchfit: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(CONFIG))
        tuning, tune_seconds = timed([batchfit, "tune", str(config), "--json", "--python", sys.executable, *FLAGS])
    print("| Option | Batch | Samples a second by `tune` | Trained |\n| --- | --- | --- | --- |")
    tried = []
    for option in tuning["options"]:
        tried.append(timed([sys.executable, __file__, "--train", json.dumps(option)]))
        said = f"{option['samples_per_second']:.1f}{', measured' if option['measured'] else ''}"
        print(f"| {', '.join(option['changes'])} | {option['batch']} | {said} | {tried[-1][0]:.1f} |", flush=True)
    speeds, all_seconds = [speed for speed, _ in tried], sum(seconds for _, seconds in tried)
    print(f"\nThe winner has {speeds[0] / max(speeds):.0%} of the best speed.")
    print(f"`tune` took {tune_seconds:.0f} s, {tune_seconds / all_seconds:.0%} of the {all_seconds:.0f} s for all.")


if __name__ == "__main__":
    if sys.argv[1] == "--train":
        print(samples_per_second(json.loads(sys.argv[2])))
    else:
        main(sys.argv[1])
