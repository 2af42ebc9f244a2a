"""A training script that knows nothing of batchfit, on made-up data."""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
size = parser.parse_args().batch_size

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(4, 1_000_000, device=device)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(1000):
    loss = model(torch.rand(size, 4, device=device)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
