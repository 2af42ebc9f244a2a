"""Searches from a process that has the simulated card. `on_card.py CASE` prints what the case found, as JSON."""

import json
import os
import sys

import torch

import batchfit

MIB = 1 << 20
QUICK = {"host_memory": "3GiB", "progress": False, "confirm": False, "tolerance": 0, "mode": "infer"}


class Heavy(torch.nn.Module):
    """So many MiB of weights, and 16 MiB for each sample."""

    def __init__(self, mib):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(mib * MIB // 4))
        self.register_buffer("table", torch.arange(5.0))

    def forward(self, x):
        assert self.table.sum() == 10 and self.weight.is_cuda
        return x * self.weight[: 4 * MIB]


def held():
    model = Heavy(600).cuda()
    model.tied = model.weight
    before = model.weight.detach().cpu()
    report = batchfit.find(model, (-1, 1), **QUICK)
    intact = model.weight.is_cuda and torch.equal(model.weight.cpu(), before) and model.table.sum().item() == 10
    return {"largest": report.largest, "intact": intact, "reserved": torch.cuda.memory_reserved() // MIB}


def forecast():
    report = batchfit.find(lambda: Heavy(16), (-1, 1), **{**QUICK, "confirm": True})
    return [[trial.purpose, trial.size, trial.outcome, trial.steps_run] for trial in report.trials]


def held_and_failing():
    model = Heavy(64).cuda()
    before = model.weight.detach().cpu()
    try:
        batchfit.find(model, (-1, 3), **QUICK)
    except batchfit.WorkloadError:
        return torch.equal(model.weight.cpu(), before)


def exclusive():
    torch.ones(1, device="cuda")
    try:
        batchfit.find(Heavy(16), (-1, 1), **QUICK)
    except batchfit.UsageError as error:
        return str(error)


def mapped():
    """One module on the second card alone, as `device_map={"": 1}` leaves it, and one spread over both."""
    alone = Heavy(16).to("cuda:1")
    alone.hf_device_map = {"": 1}
    spread = Heavy(16).to("cuda:0")
    spread.rest = Heavy(200).to("cuda:1")
    reports = [batchfit.find(model, (-1, 1), max=1, memory="500MiB", **QUICK) for model in (alone, spread)]
    return [{pool["pool"]: pool["loaded_bytes"] // MIB for pool in report.memory} for report in reports]


def growing():
    """Each size loads kernels that the last did not, and tells which process ran it."""

    def build():
        model = Heavy(16)
        kernels = iter([torch.sin, torch.cos, torch.tan, torch.exp, torch.erf, torch.abs, torch.neg] * 20)
        model.register_forward_pre_hook(lambda *_: [next(kernels)(model.table) for _ in range(2)] and None)
        with open(os.path.join(os.environ["STAND_IN_GPUS"], "workers"), "a") as workers:
            workers.write("+")
        return model

    report = batchfit.find(build, (-1, 1), memory="404MiB", start=20, factor_down=1.05, **QUICK)
    with open(os.path.join(os.environ["STAND_IN_GPUS"], "workers")) as workers:
        return {"largest": report.largest, "workers": len(workers.read())}


def limited():
    report = batchfit.find(Heavy(16), (-1, 1), memory=sys.argv[2], device="cuda:0", **QUICK)
    return {"largest": report.largest, "pools": {pool["pool"]: pool["loaded_bytes"] // MIB for pool in report.memory}}


def trainer():
    """What an example adds on the first card, in multiples of its logits."""
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, vocab_size=16384))
    args = transformers.TrainingArguments("out", dataloader_pin_memory=False, optim="adamw_torch")
    rows = [{"input_ids": [2] * 256, "labels": [2] * 256}] * 64
    options = {"host_memory": "3GiB", "progress": False, "confirm": False, "start": 2, "keep_effective_batch": False}
    report = batchfit.fit_trainer(transformers.Trainer(model, args, train_dataset=rows), reserve=0, **options)
    first, *_, last = sorted((trial.size, trial.peak_bytes) for trial in report.trials if trial.outcome == "fits")
    logits = (last[1] - first[1]) / (last[0] - first[0]) / (16 * MIB)
    return {"logits": logits, "device": report.device, "is_set": args.per_device_train_batch_size == report.recommended}


def spilled():
    """More is reserved than the driver says is used."""
    os.environ["BATCHFIT_STEPS"] = "1"
    spilling = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.mem_get_info = lambda _: (0, 200 * MIB)
    batchfit.trial_step()
    return len(spilling)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
