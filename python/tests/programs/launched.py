"""A DDP run whose second rank has less memory than its first. Beyond that budget, its allocations fail."""

import resource
import sys

import torch

import batchfit

MIB = 1 << 20


def used(field):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(field))


torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, MIB, bias=False))
room = [900 * MIB, 300 * MIB][torch.distributed.get_rank()]
budget = used("VmRSS") + room
resource.setrlimit(resource.RLIMIT_DATA, (used("VmData") + room, -1))
while True:
    model(torch.ones(int(sys.argv[1]), 1)).sum().backward()
    batchfit.trial_step(memory=budget)
