"""Three steps of two batches of 6, pushed to the hub after each."""

import torch
import transformers

config = transformers.GPT2Config(vocab_size=16, n_positions=16, n_embd=8, n_layer=1, n_head=2)
model = transformers.GPT2LMHeadModel(config)
tokens = torch.arange(10)
arguments = transformers.TrainingArguments(
    "tuned",
    per_device_train_batch_size=6,
    gradient_accumulation_steps=2,
    gradient_checkpointing=True,
    max_steps=3,
    save_steps=1,
    push_to_hub=True,
    hub_token="explicit",
    report_to=[],
)
trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}] * 64)
trainer.train()
trainer.push_to_hub()
model.push_to_hub("another", token="explicit", revision="branch")
