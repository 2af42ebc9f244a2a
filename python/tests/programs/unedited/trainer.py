"""Fine-tunes a small language model, resumes from its last checkpoint, and keeps only two of them."""

import argparse
import os

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int)
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--rows", type=int, default=4096)
options = parser.parse_args()

model = GPT2LMHeadModel(GPT2Config(vocab_size=8192, n_positions=64, n_embd=16, n_layer=1, n_head=2))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(8192, (options.rows, 64))]
arguments = TrainingArguments(
    "out", per_device_train_batch_size=options.batch, max_steps=options.steps, save_steps=2, save_total_limit=2
)
last = get_last_checkpoint("out") if os.path.isdir("out") else None
Trainer(model, arguments, train_dataset=rows).train(resume_from_checkpoint=last)
model.save_pretrained("out/final")
