"""Prints real backends' peaks by size, for the search benchmark: `record_curves.py BATCHFIT > recorded.jsonl`."""

import json
import subprocess
import sys

BATCHES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
LENGTHS = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256)
CURVES = {
    "candle, tiny-gpt2": ("--backend candle --model tiny-gpt2 --seq-len 32", BATCHES),
    "candle, tiny-bert, by length": ("--backend candle --model tiny-bert --axis seq_len --set batch_size=4", LENGTHS),
    "burn, tiny-llama": ("--backend burn --model tiny-llama --seq-len 32", BATCHES),
    "tch, minilm-l6": ("--backend tch --model minilm-l6 --seq-len 8", BATCHES),
}


def peak(batchfit: str, flags: str, size: int) -> int:
    fixed = f"find --json --no-cache --device cpu --memory 4GiB --no-confirm --min {size} --max {size} {flags}"
    report = json.loads(subprocess.run([batchfit, *fixed.split()], capture_output=True, check=True).stdout)
    return int(report["trials"][0]["peak_bytes"])


def main() -> None:
    for name, (flags, sizes) in CURVES.items():
        print(
            json.dumps({"name": name, "peaks": [[size, peak(sys.argv[1], flags, size)] for size in sizes]}), flush=True
        )


if __name__ == "__main__":
    main()
