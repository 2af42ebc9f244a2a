"""A plain loop whose batches come from two loader workers, through shared memory."""

import os
import sys

import torch


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return torch.randn(3, 256, 256), index % 10


batch, steps = map(int, sys.argv[1:])
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 16, stride=16), torch.nn.Flatten(), torch.nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
os.makedirs("out", exist_ok=True)
with open("out/log.txt", "w") as log:
    for _, (images, labels) in zip(
        range(steps), torch.utils.data.DataLoader(Images(), batch, num_workers=2), strict=False
    ):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(loss.item(), file=log)
        torch.save(model.state_dict(), "out/last.pt")
