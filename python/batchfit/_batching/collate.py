"""Collators that carry out a plan. They hold plain data, so a DataLoader's workers can take them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._bridge.errors import UsageError
from .lengths import is_sequence

IGNORED_LABEL = -100
Collate = Callable[[list[Any]], Any]


def collator(collate: Collate | None, row_length: int | None) -> Collate:
    """What makes a batch's tensors. `row_length` is that of a plan that packs."""
    if row_length is not None:
        return Packing(row_length)
    if collate is None:
        raise UsageError("only a plan that packs makes its own tensors; give the function that pads a batch")
    return collate


class Truncating:
    """Cuts examples as the plan says. A cut follows from an example's lengths, so no row numbers are needed."""

    def __init__(self, collate: Collate, too_long: list[dict[str, Any]]) -> None:
        self.collate = collate
        self.cuts: dict[tuple[int, int | None], tuple[int, int | None]] = {}
        for long in too_long:
            if long["target_len"] is None:
                self.cuts[long["source"] + (long["target"] or 0), None] = (long["seq_len"], None)
            else:
                self.cuts[long["source"], long["target"]] = (long["seq_len"], long["target_len"])

    def __call__(self, examples: list[Mapping[str, Any]]) -> Any:
        return self.collate([self.cut(example) for example in examples])

    def cut(self, example: Mapping[str, Any]) -> Mapping[str, Any]:
        source = len(example["input_ids"])
        target = len(example["labels"]) if is_sequence(example.get("labels")) else None
        cut = self.cuts.get((source, target)) or self.cuts.get((source, None))
        if cut is None:
            return example
        seq_len, target_len = cut
        fields = dict(example)
        for name, value in example.items():
            if target_len is not None and (name == "labels" or name.startswith("decoder_")):
                fields[name] = value[:target_len]
            elif is_sequence(value) and not isinstance(value, str) and len(value) == source:
                fields[name] = value[:seq_len]
        return fields


@dataclass
class Packing:
    """Lays examples end to end in rows of one length. They arrive row by row, so no borders need be passed."""

    seq_len: int

    def __call__(self, examples: list[Mapping[str, Any]]) -> dict[str, Any]:
        import torch

        places, row, used = [], 0, 0
        for example in examples:
            length = len(example["input_ids"])
            row, used = (row + 1, 0) if used + length > self.seq_len else (row, used)
            places.append((row, slice(used, used + length)))
            used += length
        input_ids = torch.zeros(row + 1, self.seq_len, dtype=torch.long)
        position_ids, labels = torch.zeros_like(input_ids), torch.full_like(input_ids, IGNORED_LABEL)
        for example, place in zip(examples, places, strict=True):
            input_ids[place] = torch.as_tensor(example["input_ids"])
            position_ids[place] = torch.arange(len(example["input_ids"]))
            labels[place] = torch.as_tensor(example.get("labels", example["input_ids"]))
        # An example's first token would be predicted from the example before it.
        labels[position_ids == 0] = IGNORED_LABEL
        # transformers keeps packed examples from seeing each other only if it gets neither a mask nor a cache.
        return {"input_ids": input_ids, "position_ids": position_ids, "labels": labels, "use_cache": False}
