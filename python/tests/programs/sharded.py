"""An unedited script that trains under FSDP."""

import sys

import torch
from torch.distributed.fsdp import fully_shard

torch.distributed.init_process_group("gloo")
mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1 << 18))
for unit in (*model, model):
    fully_shard(unit, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())
while True:
    model(torch.ones(int(sys.argv[1]), 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
