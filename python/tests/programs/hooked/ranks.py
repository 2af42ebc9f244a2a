"""Three steps at batch 6 on each rank."""

import torch

torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(3):
    model(torch.randn(6, 4)).sum().backward()
    optimizer.step()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
