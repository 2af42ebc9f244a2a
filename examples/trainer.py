"""A Trainer whose batch of 64 does not fit in 2 GiB, on made-up data."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import batchfit

model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2))
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50_000, (256, 32))]
args = TrainingArguments("out", per_device_train_batch_size=64, use_cpu=True)
trainer = Trainer(model, args, train_dataset=data)
print(batchfit.fit_trainer(trainer, memory="2GiB", progress=False))
