"""Counts the search trials that built-in models take on each backend's CPU: `count_trials.py BATCHFIT`."""

import json
import statistics
import subprocess
import sys
from typing import Any

MODELS = ("tiny-gpt2", "tiny-bert", "tiny-llama")
# The mode, the length, and the mebibytes above the loaded model.
SETTINGS = (("train", 128, 200), ("train", 32, 90), ("infer", 256, 120))


def batchfit(flags: str) -> Any:
    return json.loads(subprocess.run([sys.argv[1], "--json", *flags.split()], capture_output=True, check=True).stdout)


def main() -> None:
    counts = []
    for backend in batchfit("devices")["devices"][0]["backends"]:
        find = f"find --no-cache --no-confirm --device cpu --backend {backend}"
        loaded = batchfit(f"{find} --memory 1GiB --max 1")["memory"][0]["loaded_bytes"]
        for model in MODELS:
            for mode, length, room in SETTINGS:
                report = batchfit(
                    f"{find} --model {model} --mode {mode} --seq-len {length} --memory {loaded + (room << 20)}"
                )
                tried = [
                    (trial["size"], trial["peak_share"] and round(trial["peak_share"], 3)) for trial in report["trials"]
                ]
                counts.append(len(tried))
                print(backend, model, mode, length, tried, flush=True)
    print(f"{statistics.mean(counts):.2f} search trials on average, {max(counts)} at most, over {len(counts)} searches")


if __name__ == "__main__":
    main()
