"""Each rank searches, and writes where it did and what it got. `each_rank.py HOW` says how the ranks meet."""

import json
import os
import pathlib
import sys

import torch

import batchfit


def search(rank):
    def build():
        pathlib.Path(os.environ["STAND_IN_GPUS"], f"device{rank}").write_text(str(torch.cuda.current_device()))
        return torch.nn.Linear(1, 4 << 20, bias=False)

    options = {"host_memory": "3GiB", "reserve": 0, "confirm": False, "tolerance": 0, "mode": "infer"}
    report = batchfit.find(build, (-1, 1), **options)
    pathlib.Path(f"rank{rank}.json").write_text(json.dumps(report.largest))


def spawned(rank):
    torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
    search(rank)
    torch.distributed.destroy_process_group()


if __name__ == "__main__" and sys.argv[1] == "spawn":
    torch.multiprocessing.spawn(spawned, nprocs=2)
elif __name__ == "__main__":
    search(int(os.environ[sys.argv[1]]))
