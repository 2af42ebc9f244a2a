"""Writes distilgpt2.pt and resnet18.pt: TorchScript files with random weights, traced in training mode.

Search them with

    batchfit find --backend tch --model distilgpt2.pt --shapes '{"input_ids": "(-1, 128)"}'
    batchfit find --backend tch --model resnet18.pt --shapes '(-1, 3, 224, 224)'
"""

import argparse
import warnings
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification


class DistilGpt2(torch.nn.Module):  # type: ignore[misc]
    """Token ids in, the language-model loss out."""

    def __init__(self) -> None:
        super().__init__()
        self.model = GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False))

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self.model(input_ids=input_ids, labels=input_ids).loss
        return loss


class ResNet18(torch.nn.Module):  # type: ignore[misc]
    """Images in, the logits of ImageNet's classes out."""

    def __init__(self) -> None:
        super().__init__()
        config = ResNetConfig(layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])
        config.num_labels = 1000
        self.model = ResNetForImageClassification(config)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(pixel_values=pixel_values).logits
        return logits


def trace(model: torch.nn.Module, example: torch.Tensor, path: Path) -> None:
    # Dropout makes two runs differ, so the tracer cannot compare them.
    traced = torch.jit.trace(model.train(), (example,), check_trace=False)
    partial = path.with_suffix(".partial")
    traced.save(partial)
    partial.replace(path)
    print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the files go")
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    torch.manual_seed(0)
    trace(DistilGpt2(), torch.randint(1000, (2, 16)), folder / "distilgpt2.pt")
    trace(ResNet18(), torch.rand(2, 3, 64, 64), folder / "resnet18.pt")


if __name__ == "__main__":
    main()
