"""Resolves a config of TRL for the CPU, runs `trl` on it, and prints the peak of that run over the budget.

    python xtask/scripts/trl_from_config.py BATCHFIT sft|dpo|kto|reward|grpo static|probe

The model is a small Llama with random weights. Every row has the full length, and the run makes 20 steps.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import transformers

LENGTH = 256
STEPS = 20
TOKENIZER = "distilbert/distilgpt2"
OWN_KEYS = {
    "sft": {"max_length": LENGTH, "packing": False},
    "dpo": {"max_length": LENGTH, "loss_type": "sigmoid"},
    "kto": {"max_length": LENGTH, "loss_type": "kto"},
    "reward": {"max_length": LENGTH, "center_rewards_coefficient": 0.01},
    "grpo": {"max_completion_length": 16, "num_generations": 2, "reward_funcs": ["rewards.by_length"]},
}


def row_for(trainer: str, place: int) -> dict[str, Any]:
    text = " a" * (LENGTH - 17 if trainer in ("reward", "grpo") else LENGTH)
    return {
        "sft": {"text": text},
        "dpo": {"prompt": "a", "chosen": text, "rejected": text},
        "kto": {"prompt": "a", "completion": text, "label": place % 2 == 0},
        "reward": {"chosen": text + " b" * 16, "rejected": text + " c" * 16},
        "grpo": {"prompt": text},
    }[trainer]  # type: ignore[return-value]


def prepare(trainer: str, folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.pad_token = tokenizer.eos_token
    sizes = {"hidden_size": 128, "intermediate_size": 448, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    (folder / "data").mkdir()
    (folder / "data/train.jsonl").write_text("".join(f"{json.dumps(row_for(trainer, at))}\n" for at in range(512)))
    (folder / "rewards.py").write_text("def by_length(completions, **_):\n    return list(map(len, completions))\n")
    keys = {"model_name_or_path": "model", "dataset_name": "data", "output_dir": "out", "max_steps": STEPS}
    keys |= {"per_device_train_batch_size": "auto", "use_cpu": True, "bf16": False, **OWN_KEYS[trainer]}  # type: ignore[dict-item]
    (folder / "run.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("batchfit")
    parser.add_argument("trainer", choices=list(OWN_KEYS))
    parser.add_argument("strategy", choices=["static", "probe"])
    parser.add_argument("--budget", type=int, default=3072, help="in MiB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prepare(arguments.trainer, Path(folder))
        flags = [
            "--device",
            "cpu",
            "--memory",
            f"{arguments.budget}MiB",
            "--strategy",
            arguments.strategy,
            "--no-cache",
        ]
        flags += ["--python", sys.executable, "--seq-len", str(LENGTH)]
        subprocess.run([arguments.batchfit, "resolve", "run.yaml", "--write", *flags], cwd=folder, check=True)

        peak = train(arguments.trainer, Path(folder), arguments.budget)
    print(f"trl {arguments.trainer}, {arguments.strategy}: peak {peak / arguments.budget:.0%} of the budget")


def train(trainer: str, folder: Path, budget_mib: int) -> float:
    """The largest resident size of the training process, in MiB. One that goes far over the budget is ended."""
    command = [str(Path(sys.executable).with_name("trl")), trainer, "--config", "run.yaml"]
    peak = 0.0
    with open(folder / "log", "w") as log:
        run = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
    while run.poll() is None:
        time.sleep(0.05)
        # The command starts the script as its child.
        with contextlib.suppress(OSError, IndexError):
            child = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()[-1]
            peak = max(peak, int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{child}/status").read_text())[0]) / 1024)
        if peak > 1.25 * budget_mib:
            os.killpg(run.pid, signal.SIGKILL)
            return peak
    if run.returncode != 0:
        sys.exit((folder / "log").read_text()[-2000:])
    return peak


if __name__ == "__main__":
    main()
