"""Builds timm's models, and says what they take."""

from __future__ import annotations

import difflib
from typing import Any

import torch

from .job import Job, UsageError, need

LOADING = ("pretrained", "checkpoint_path", "cache_dir")


def build(job: Job, fields: dict[str, Any]) -> torch.nn.Module:
    timm = need("timm", "a model of timm")
    name, _, tag = fields["architecture"].partition(".")
    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models())
        raise UsageError(
            f"timm {timm.__version__} has no `{name}`; use one of {', '.join(close) or 'timm.list_models()'}"
        )
    # The weights are random, so whatever would load any is left out.
    options = {key: value for key, value in fields.get("model_args", {}).items() if not key.startswith(LOADING)}
    if (classes := fields.get("num_classes", fields.get("num_labels"))) is not None:
        options["num_classes"] = classes
    # A tag names a checkpoint, which may have a size and classes of its own.
    tags = timm.list_pretrained(f"{name}.*")
    if tag and f"{name}.{tag}" not in tags:
        raise UsageError(f"timm {timm.__version__} has no `{name}.{tag}`; use one of {', '.join([name, *tags])}")
    name = fields["architecture"]
    own = timm.models.get_pretrained_cfg(name)
    described = {**(own.to_dict() if own else {}), **fields.get("pretrained_cfg", {})}
    channels, *sides = described.get("input_size", (3, 224, 224))
    if described.get("fixed_input_size"):
        # Its table of positions is made for one size.
        sides = [job.image_size] * 2 if job.image_size else sides
        options["img_size"] = sides[0] if sides[0] == sides[1] else sides
    model = timm.create_model(name, **{"in_chans": channels, **options})
    model.pretrained_cfg = {**model.pretrained_cfg, "input_size": (options.get("in_chans", channels), *sides)}
    return model


def is_timm(model: torch.nn.Module) -> bool:
    return "input_size" in getattr(model, "pretrained_cfg", ()) and hasattr(model, "forward_features")


def inputs_of(model: Any) -> tuple[dict[str, Any], dict[str, int]]:
    """The inputs, and the default lengths of their axes."""
    channels, *sides = model.pretrained_cfg["input_size"]
    shape = ["batch_size", channels, *(["image_size"] * 2 if sides[0] == sides[1] else sides)]
    return {"x": {"shape": shape, "dtype": "f32"}}, {"image_size": sides[0]}
