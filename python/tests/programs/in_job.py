"""Two ranks with different budgets search, before their process group exists and after."""

import json
import os
import pathlib

import torch

import batchfit

rank = int(os.environ["RANK"])


class Capped(torch.nn.Linear):
    def forward(self, x):
        torch.empty(1 << 50 if len(x) > [40, 11][rank] else 0)
        return super().forward(x)


early = batchfit.find_max_minibatch(lambda: Capped(2, 2), input_shapes=(-1, 2), use_subprocess=False, memory="1GiB")
torch.distributed.init_process_group("gloo")
budget = ["1400MiB", "1000MiB"][rank]
options = {"memory": budget, "confirm": False, "max_trials": 2, "start": 2, "report": f"rank{rank}.html"}
report = batchfit.find(lambda: torch.nn.Linear(1, 1 << 22), (-1, 1), optimizer=None, **options)
answers = {"early": early, "largest": report.largest, "capacity": report.memory[0]["capacity_bytes"]}
pathlib.Path(f"rank{rank}.json").write_text(json.dumps(answers))
torch.distributed.destroy_process_group()
