"""Trains distilgpt2 at length 32 for 20 steps as a user would, and prints its peak resident size.

python plain_training.py BATCH
"""

import sys

import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for _ in range(20):
    ids = torch.randint(model.config.vocab_size, (int(sys.argv[1]), 32))
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

with open("/proc/self/status") as status:
    print(next(int(line.split()[1]) // 1024 for line in status if line.startswith("VmHWM")), "MiB")
