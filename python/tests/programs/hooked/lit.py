"""Three steps at batch 6, in a Lightning module that has no forward()."""

import lightning
import torch
from torch import nn


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.embed, self.head, self.loss = nn.Embedding(10, 4), nn.Linear(4, 10), nn.CrossEntropyLoss()

    def training_step(self, tokens):
        return self.loss(self.head(self.embed(tokens).flatten(0, 1)), tokens.flatten())

    def validation_step(self, tokens):
        self.embed(tokens)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def loader(batch):
    return torch.utils.data.DataLoader([torch.arange(10)] * 64, batch)


lightning.Trainer(max_steps=3, logger=False, enable_checkpointing=False).fit(Model(), loader(6), loader(32))
