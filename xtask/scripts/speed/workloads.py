"""The models of the speed benchmark, each with its budget and its training step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    build: Callable[[], Any]
    budget: int
    # The shape of a plain module's input. A model of transformers has a length instead.
    shape: tuple[int, ...] | None = None
    seq_len: int = 0
    # batch-finder's own choice of inputs fails on transformers 5, at every size.
    input_names: tuple[str, ...] = ("input_ids", "attention_mask", "labels")

    def loss(self, model: Any, size: int) -> Any:
        import torch

        if self.shape:
            return model(torch.rand(size, *self.shape[1:])).sum()
        ids = torch.randint(model.config.vocab_size, (size, self.seq_len))
        return model(input_ids=ids, labels=ids).loss

    def train(self, model: Any, size: int, steps: int, after_step: Callable[[], None] = lambda: None) -> None:
        """As a user would."""
        import torch

        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
        for _ in range(steps):
            self.loss(model, size).backward()
            optimizer.step()
            optimizer.zero_grad()
            after_step()


def distilgpt2() -> Any:
    from transformers import AutoModelForCausalLM

    # batch-finder would leave it in evaluation mode, and so skip the dropout.
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()


def encoder() -> Any:
    import torch

    layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True)
    return torch.nn.Sequential(torch.nn.TransformerEncoder(layer, 2))


def resnet18() -> Any:
    import torchvision

    return torchvision.models.resnet18()


def t5_small() -> Any:
    from transformers import AutoModelForSeq2SeqLM

    return AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").train()


WORKLOADS = {
    "distilgpt2": Workload(distilgpt2, 3 << 30, seq_len=32),
    "encoder": Workload(encoder, 2 << 30, shape=(-1, 256, 256)),
    "resnet18": Workload(resnet18, 2 << 30, shape=(-1, 3, 224, 224)),
    "t5-small": Workload(t5_small, 3 << 30, seq_len=64),
}
