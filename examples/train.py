"""A training script that knows nothing of batchfit, on made-up images."""

import argparse

import torch
from net import build

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
size = parser.parse_args().batch_size

device = "cuda" if torch.cuda.is_available() else "cpu"
model = build().to(device)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(1000):
    images, labels = torch.rand(size, 3, 224, 224, device=device), torch.randint(10, (size,), device=device)
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
