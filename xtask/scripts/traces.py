"""Measures traces: `traces.py BATCHFIT [FOLDER]`, with a Python that has torch, transformers and peft.

It prints the CPU time and the memory of three traces, each the median of three runs. Or else FOLDER has configs,
and a parameters.jsonl whose lines each have a `config` and its true `parameters`; each is estimated with the defaults.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

TIMED = [
    "llama-3.1-8b --lora-rank 16 --lora-targets all-linear --checkpointing --gpu a100-80gb",
    "resnet-50 --gpu 4090",
    "llama-3.1-70b --gpu h100",
]


def estimate(batchfit: str, words: list[str]) -> tuple[dict[str, Any], str, Any]:
    """The answer, the error, and what the process and its worker used."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        flags = ["--json", "--no-cache", "--host-memory", "4GiB", "--python", sys.executable]
        process = subprocess.Popen([batchfit, "estimate", *words, *flags], stdout=output, stderr=errors)
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        errors.seek(0)
        return json.loads(output.read() or "{}"), errors.read().strip(), usage


def count(batchfit: str, folder: Path) -> None:
    tally: Counter[str] = Counter()
    for line in (folder / "parameters.jsonl").read_text().splitlines():
        case = json.loads(line)
        answer, error, usage = estimate(batchfit, [str(folder / case["config"])])
        off = answer.get("parameters", 0) / case["parameters"] - 1
        kind = "refused" if not answer else answer["method"] if abs(off) <= 0.01 else "wrong"
        tally[kind] += 1
        said = f"{off:+.4%}" if answer else error.splitlines()[-1]
        print(f"{case['config']:24} {kind:8} {usage.ru_utime + usage.ru_stime:5.1f} CPU-s  {said}", flush=True)
    print(dict(tally))


def main() -> None:
    if len(sys.argv) > 2:
        count(sys.argv[1], Path(sys.argv[2]))
        return
    for words in TIMED:
        runs = [estimate(sys.argv[1], [*words.split(), "--trace"]) for _ in range(3)]
        answer, error, usage = sorted(runs, key=lambda run: run[2].ru_utime + run[2].ru_stime)[1]
        used = f"{usage.ru_utime + usage.ru_stime:.1f} CPU-s, {usage.ru_maxrss >> 10} MiB"
        print(f"{words}: {used}, largest batch {answer['max_batch']}" if answer else error)


if __name__ == "__main__":
    main()
