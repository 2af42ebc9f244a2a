"""Gives a vision-language model its images, in the layout that its family's processor would."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch

from . import twin
from .job import Job, UsageError

# For a model that takes any size. It is where LLaMA-Factory cuts images down to.
USUAL_SIDE = 768
# These cut an image into tiles of one size, and add a small copy of the whole. By default they make so many at most.
MOST_TILES = {
    "idefics2": 5,
    "idefics3": 17,
    "smolvlm": 17,
    "llama4": 17,
    "internvl": 13,
    "aya_vision": 13,
    "cohere2_vision": 13,
}
UNFITTING_SHAPES = ("reduction dim", "cannot be multiplied", "is invalid for input of size")
# Gemma 4 scales every image to this many tokens.
SOFT_TOKENS = 280


def reads_images_and_text(model: Any) -> bool:
    has_tower = getattr(getattr(model, "config", None), "vision_config", None) is not None
    takes = inspect.signature(model.forward).parameters if has_tower else ()
    return "pixel_values" in takes and "input_ids" in takes


def image_token(config: Any) -> int | None:
    return getattr(config, "image_token_id", getattr(config, "image_token_index", None))


def has_images_among_text(model: Any) -> bool:
    return (
        reads_images_and_text(model) and image_token(model.config) is not None and model.main_input_name == "input_ids"
    )


def images_for(job: Job, model: Any, device: torch.device) -> Images | None:
    """None also for a model that pairs each text with one image, as CLIP does. Its signature has the pixels."""
    if has_images_among_text(model):
        images = None if job.images == 0 else Images(job, model, device)
        if images and not images.fit_the_text and job.images:
            raise UsageError("the model's parts differ in width, so it can take no image; drop --images")
        return images if images and images.fit_the_text else None
    if (job.images or 0) > reads_images_and_text(model):
        raise UsageError(f"{type(model).__name__} has no place for images among its text; drop --images")
    return None


class Images:
    def __init__(self, job: Job, model: Any, device: torch.device) -> None:
        self.model, self.config, self.vision, self.device = model, model.config, model.config.vision_config, device
        self.takes = inspect.signature(model.forward).parameters
        self.count = job.images or 1
        self.token = image_token(self.config)
        self.tokens_by_side: dict[int, int] = {}
        # A config may join parts of different widths. Such a model can only ever be given text.
        self.fit_the_text = True
        # Weights that are to be sharded have no values yet, and cannot be run alone once they are.
        for name, part in model.named_modules():
            if name.count(".") < 2 and any(word in name for word in ("visu", "vision", "projector", "connector")):
                twin.materialise(part, device)
        self.tokens_at(job.image_size or self.default_side)

    @property
    def tile(self) -> int:
        side = self.vision.image_size
        return int(max(side) if isinstance(side, (list, tuple)) else side)

    @property
    def default_side(self) -> int:
        """For a model that cuts images into tiles, one that gives the most."""
        if pinpoints := getattr(self.config, "image_grid_pinpoints", None):
            return max(math.isqrt(height * width) for height, width in pinpoints)
        if most := MOST_TILES.get(self.config.model_type):
            return self.tile * math.ceil(math.sqrt(most - 1))
        takes_any = "image_grid_thw" in self.takes or self.vision.model_type == "pixtral"
        return USUAL_SIDE if takes_any or not hasattr(self.vision, "image_size") else self.tile

    def inputs(self) -> tuple[dict[str, Any], dict[str, int]]:
        """What a signature shows of them, and the default lengths of its axes."""
        shape = ["batch_size", self.count, 3, "image_size", "image_size"]
        return {"images": {"shape": shape, "dtype": "f32"}}, {"image_size": self.default_side}

    def added_to(self, batch: dict[str, Any], side: int) -> dict[str, Any]:
        """The batch of text, with the images' tokens before each row, and their pixels."""
        ids = batch["input_ids"]
        rows, marks = len(ids), [getattr(self.config, name, None) for name in ("video_token_id", "audio_token_id")]
        start = getattr(self.config, "vision_start_token_id", None) or int(self.token == 0)
        ids = ids.masked_fill(
            torch.isin(ids, ids.new_tensor([each for each in (self.token, start, *marks) if each is not None])), 1
        )
        before = ids.new_tensor([start, *[self.token] * self.tokens_at(side)] * self.count).expand(rows, -1)
        longer = {"input_ids": torch.cat([before, ids], 1)}
        for name, filler in [("attention_mask", 1), ("labels", -100)]:
            if name in batch and batch[name].shape == ids.shape:
                longer[name] = torch.cat([torch.full_like(before, filler), batch[name]], 1)
        for name in {"token_type_ids", "mm_token_type_ids"}.intersection(self.takes):
            longer[name] = (longer["input_ids"] == self.token).long()
        return {**batch, **longer, **self.pixels(rows, self.count, side)}

    def tokens_at(self, side: int) -> int:
        """The model is asked, since each family pools and joins its patches in a way of its own."""
        if side not in self.tokens_by_side:
            try:
                self.tokens_by_side[side] = self.count_tokens(side)
            except (AttributeError, TypeError, ValueError, KeyError, IndexError, RuntimeError) as error:
                if isinstance(error, RuntimeError) and not any(words in str(error) for words in UNFITTING_SHAPES):
                    raise
                # These towers take tiles of their own size and nothing else, so no processor could do better.
                if isinstance(error, RuntimeError) and self.config.model_type in MOST_TILES:
                    self.fit_the_text = False
                    return 0
                raise UsageError(
                    f"trials cannot make the images of a {self.config.model_type} ({error}); give --images 0 for text "
                    "alone, or in Python give your trainer to fit_trainer"
                ) from error
        return self.tokens_by_side[side]

    def count_tokens(self, side: int) -> int:
        owner = self.model if hasattr(self.model, "get_image_features") else self.model.model
        takes = inspect.signature(owner.get_image_features).parameters
        # Llama 4 has no default for it, and has it in the config of its tower.
        name = "vision_feature_select_strategy"
        strategy = {name: getattr(self.config, name, None) or getattr(self.vision, name)} if name in takes else {}
        with torch.no_grad():
            features: Any = owner.get_image_features(**self.pixels(1, 1, side), **strategy)
        if getattr(features, "pooler_output", None) is not None:
            features = features.pooler_output
        # One for each image or for the whole batch, perhaps before further outputs.
        while not isinstance(features, torch.Tensor):
            features = features[0]
        if "image_grid_thw" in self.takes:
            self.fit_the_text = features.shape[-1] == self.model.get_input_embeddings().weight.shape[-1]
        return int(features.numel() // features.shape[-1])

    def pixels(self, rows: int, count: int, side: int) -> dict[str, torch.Tensor]:
        images, vision = rows * count, self.vision

        def made(*shape: int) -> torch.Tensor:
            return torch.rand(shape, device=self.device, dtype=self.model.dtype)

        def for_each(*numbers: int) -> torch.Tensor:
            return torch.tensor([numbers] * images, device=self.device)

        if "image_grid_thw" in self.takes:
            merged = vision.spatial_merge_size
            patches = math.ceil(side / vision.patch_size / merged) * merged
            values = made(images * patches**2, 3 * getattr(vision, "temporal_patch_size", 1) * vision.patch_size**2)
            return {"pixel_values": values, "image_grid_thw": for_each(1, patches, patches)}
        if "image_position_ids" in self.takes:
            width, height = (vision.pooling_kernel_size * each for each in (20, SOFT_TOKENS // 20))
            places = torch.cartesian_prod(torch.arange(width), torch.arange(height)).to(self.device)
            values = made(images, len(places), 3 * vision.patch_size**2)
            return {"pixel_values": values, "image_position_ids": places.expand(images, -1, -1)}
        if vision.model_type == "pixtral":
            step = vision.patch_size * getattr(self.config, "spatial_merge_size", 1)
            side = min(math.ceil(side / step), self.tile // step) * step
            return {"pixel_values": made(images, 3, side, side), "image_sizes": for_each(side, side)}
        if pinpoints := getattr(self.config, "image_grid_pinpoints", None):
            from transformers.image_processing_utils import select_best_resolution

            tiles = math.prod(select_best_resolution((side, side), pinpoints)) // self.tile**2 + 1
            return {"pixel_values": made(images, tiles, 3, self.tile, self.tile), "image_sizes": for_each(side, side)}
        most = MOST_TILES.get(self.config.model_type, 1)
        if "pixel_attention_mask" in self.takes:
            # These scale a small image up before they cut it.
            return {"pixel_values": made(rows, count * most, 3, self.tile, self.tile)}
        tiles = 1 if side <= self.tile else min(math.ceil(side / self.tile) ** 2 + 1, most)
        return {"pixel_values": made(images * tiles, 3, self.tile, self.tile)}
