"""Times batchfit beside batch-finder 0.6.0, on the same models and under the same 3 GiB data limit.

    pip install batch-finder==0.6.0 . && python beside_batch_finder.py

Each search is a fresh script, timed from its start to its answer.
"""

import resource
import subprocess
import sys
import time
from typing import Any

LIMIT = 3 << 30


def distilgpt2() -> Any:
    from transformers import AutoModelForCausalLM

    # batch-finder would leave it in evaluation mode, and so skip the dropout.
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()


def encoder() -> Any:
    import torch

    layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True)
    return torch.nn.Sequential(torch.nn.TransformerEncoder(layer, 2))


def search(tool: str, model: str) -> Any:
    get_model, shapes = (distilgpt2, None) if model == "distilgpt2" else (encoder, (-1, 256, 256))
    if tool == "batch-finder":
        from batch_finder import find_max_minibatch

        if shapes:
            return find_max_minibatch(get_model, input_shapes=shapes)
        # Its own choice of inputs fails on transformers 5, at every size.
        names = ["input_ids", "attention_mask", "labels"]
        return find_max_minibatch(get_model, "batch_size", {"seq_len": 32}, forward_params=names)
    import batchfit

    options: Any = {"memory": LIMIT, "cache": False, "seq_len": None if shapes else 32}
    if tool == "same work":
        return batchfit.find(get_model, shapes, optimizer=None, steps=1, confirm=False, tolerance=0, **options).largest
    return batchfit.find(get_model, shapes, **options).recommended


def main() -> None:
    if len(sys.argv) == 3:
        resource.setrlimit(resource.RLIMIT_DATA, (LIMIT, LIMIT))
        print(search(*sys.argv[1:]))
        return
    for model in ("distilgpt2", "encoder"):
        for tool in ("batch-finder", "same work", "defaults"):
            began = time.monotonic()
            ran = subprocess.run([sys.executable, __file__, tool, model], capture_output=True, text=True, check=True)
            print(f"{model:<12}{tool:<14}{time.monotonic() - began:6.1f} s   {ran.stdout.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
