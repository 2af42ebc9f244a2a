"""Trains a small T5 for an epoch under a memory budget, with each way of batching: `train_t5.py LENGTHS.csv [BUDGET]`.

The file has the columns `source` and `target`, and the tokens are random. It needs the batchfit package, torch and
transformers, and dynabatch for its row.
"""

import csv
import importlib.util
import itertools
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import batchfit

VOCABULARY = 1000
EFFECTIVE_BATCH = 64
# dynabatch also wants words and characters, which a file of lengths does not have. These are usual for English.
WORDS_A_TOKEN, CHARACTERS_A_TOKEN = 0.75, 4


def build() -> Any:
    import transformers

    sizes = {"d_model": 64, "d_ff": 256, "d_kv": 32, "num_heads": 2, "num_layers": 1, "vocab_size": VOCABULARY}
    config = transformers.T5Config(**sizes, dropout_rate=0.0, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config)


def train(job: Path) -> None:
    """One epoch, in a process of its own. It replaces the job with its result."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    def collate(batch: list[list[int]]) -> dict[str, Any]:
        sources, targets = ([torch.randint(1, VOCABULARY, (pair[side],)) for pair in batch] for side in (0, 1))
        input_ids, labels = pad_sequence(sources, True), pad_sequence(targets, True, -100)
        return {"input_ids": input_ids, "attention_mask": input_ids.ne(0).long(), "labels": labels}

    steps = json.loads(job.read_text())
    model = build().train()
    optimizer, fallback = torch.optim.AdamW(model.parameters()), batchfit.Fallback(model)
    began, padded_tokens = time.process_time(), 0
    for step in steps:
        batches = list(map(collate, step))
        fallback.backward(*batches)
        optimizer.step()
        padded_tokens += sum(batch["input_ids"].numel() + batch["labels"].numel() for batch in batches)
    job.write_text(json.dumps([time.process_time() - began, padded_tokens, fallback.failures]))
    print("trained")


def measure(
    name: str, batches: list[list[int]], lengths: list[tuple[int, int]], budget: str, groups: list[int] | None = None
) -> bool:
    """Prints the figures of an epoch, and returns whether it stayed within the budget."""
    waiting = ([lengths[row] for row in batch] for batch in batches)
    steps = [list(itertools.islice(waiting, count)) for count in groups or [1] * len(batches)]
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.json")
        job.write_text(json.dumps(steps))
        # One trial of a command: it is ended if it goes over the budget.
        command = [sys.executable, __file__, "--train", str(job)]
        options: Any = {"max": 1, "confirm": False, "ok_pattern": "trained", "writable": folder, "progress": False}
        trial = batchfit.find_command(command, memory=budget, **options).trials[0]
        if trial.outcome != "fits":
            print(f"{name}: {len(batches)} batches, {trial.outcome} ({trial.message})", flush=True)
            return False
        seconds, padded_tokens, failures = json.loads(job.read_text())
    padding = 1 - sum(map(sum, lengths)) / padded_tokens
    print(
        f"{name}: {len(batches)} batches, {padding:.0%} padding, {len(lengths) / seconds:.1f} examples a CPU second, "
        f"peak {trial.peak_share:.0%} of the budget, {failures} batches split",
        flush=True,
    )
    return True


def dynabatch_batches(sources: list[int], size: int) -> list[list[int]]:
    sampler = importlib.import_module("dynabatch").dynabatch_sampler(
        [""] * len(sources),
        None,
        size,
        max_input_token_length=max(sources),
        token_lengths=sources,
        word_lengths=[max(1, round(length * WORDS_A_TOKEN)) for length in sources],
        char_lengths=[length * CHARACTERS_A_TOKEN for length in sources],
    )
    return [[int(row) for row in batch] for batch in sampler]


def compare(path: str, budget: str = "1GiB") -> None:
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    with open(path, newline="") as file:
        lengths = [(int(row["source"]), int(row["target"])) for row in csv.DictReader(file)]
    seq_len, target_len = map(max, zip(*lengths, strict=True))

    profile = batchfit.profile(build, seq_len=seq_len, target_len=target_len, memory=budget)
    measure(
        f"batchfit, from {len(profile.trials)} trials", list(batchfit.plan(lengths, profile=profile)), lengths, budget
    )
    for kind in ("similar", "random"):
        plan = batchfit.plan(lengths, profile=profile, effective_batch=EFFECTIVE_BATCH, random_groups=kind == "random")
        groups = plan.groups()
        measure(f"steps of {EFFECTIVE_BATCH} {kind} examples", list(plan), lengths, budget, groups)

    start = profile.batch_size(seq_len, target_len, 1)
    report = batchfit.find(
        build, seq_len=seq_len, target_len=target_len, memory=budget, start=start, tolerance=0, confirm=False
    )
    # Each of the others gets the largest size with which it finishes the epoch.
    sizes, rows = range(report.largest or 1, 0, -1), random.Random(0).sample(range(len(lengths)), len(lengths))
    for size in sizes:
        batches = [rows[at : at + size] for at in range(0, len(rows), size)]
        if measure(f"a fixed batch of {size}", batches, lengths, budget):
            break
    for size in sizes if importlib.util.find_spec("dynabatch") else []:
        if measure(f"dynabatch from {size}", dynabatch_batches([pair[0] for pair in lengths], size), lengths, budget):
            break


if __name__ == "__main__":
    train(Path(sys.argv[2])) if sys.argv[1] == "--train" else compare(*sys.argv[1:])
