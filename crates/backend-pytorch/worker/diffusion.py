"""Builds a model or a pipeline of diffusers, as one module whose forward is a step of denoising."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from .job import Job, UsageError, need

DENOISERS = ("unet", "transformer")
# The tokens of a prompt: CLIP's, and the most that the pipelines with T5 take.
UNET_PROMPT, TRANSFORMER_PROMPT = 77, 512
# Flux packs each square of 2 × 2 latents into one token, and its config has no size.
PACKED_SIDE, PACKED_DEFAULT_SIZE = 2, 128
OWN_FACTORY = "give a factory and its shapes, as in --model net.py:build --shapes SPEC"


def build(job: Job, fields: dict[str, Any]) -> torch.nn.Module:
    diffusers = need("diffusers", "a model of diffusers")
    if not fields["_class_name"].endswith("Pipeline"):
        return Denoising(from_fields(diffusers, fields), {})
    # A pipeline's index names the library and the class of each part.
    listed = {name: entry for name, entry in fields.items() if isinstance(entry, list) and len(entry) == 2 and entry[0]}
    wanted = [name for name in listed if name.startswith((*DENOISERS, "vae", "vqvae", "text_encoder"))]
    parts = {name: part_of(job, name, *listed[name]) for name in wanted}
    trained = next((name for name in DENOISERS if name in parts), None)
    if trained is None:
        raise UsageError(f"{fields['_class_name']} has no unet or transformer; name the folder of the part to train")
    return Denoising(parts.pop(trained), parts)


def from_fields(diffusers: Any, fields: dict[str, Any]) -> Any:
    kind = getattr(diffusers, fields["_class_name"], None)
    if not isinstance(kind, type) or not issubclass(kind, diffusers.ModelMixin):
        raise UsageError(f"diffusers {diffusers.__version__} has no model `{fields['_class_name']}`; upgrade it")
    accepted = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in fields.items() if name in accepted})


def part_of(job: Job, folder: str, library: str, class_name: str) -> Any:
    name, revision = job.repository()
    if library not in ("diffusers", "transformers"):
        raise UsageError(f"the pipeline's {folder} is from `{library}`, which trials do not import; {OWN_FACTORY}")
    module = need(library, f"the pipeline's {folder}")
    if not hasattr(module, class_name):
        raise UsageError(f"{library} {module.__version__} has no `{class_name}`; upgrade it")
    kind = getattr(module, class_name)
    if library == "diffusers":
        return from_fields(module, kind.load_config(name, subfolder=folder, revision=revision))
    return kind(kind.config_class.from_pretrained(name, subfolder=folder, revision=revision))


class Denoising(torch.nn.Module):  # type: ignore[misc]
    """The parts of a pipeline beside the denoiser are frozen, and encode each batch, as in diffusers' own scripts."""

    def __init__(self, denoiser: Any, frozen: dict[str, Any]) -> None:
        super().__init__()
        self.denoiser, self.frozen = denoiser, torch.nn.ModuleDict(frozen).requires_grad_(False)
        self.takes = inspect.signature(denoiser.forward).parameters
        self.settings = dict(denoiser.config)
        self.autoencoder = next((name for name in frozen if name.endswith("vae")), None)
        self.is_packed = "img_ids" in self.takes
        made = {"sample", "hidden_states", "timestep", "encoder_hidden_states"}
        lacking = [name for name, each in self.takes.items() if each.default is each.empty and name not in made]
        if set(lacking) - {"kwargs"} or "3D" in type(denoiser).__name__ or "1D" in type(denoiser).__name__:
            raise UsageError(f"trials cannot make the inputs of a {type(denoiser).__name__}; {OWN_FACTORY}")
        self.name_or_path = type(denoiser).__name__

    def enable_gradient_checkpointing(self) -> None:
        self.denoiser.enable_gradient_checkpointing()

    def setting(self, *names: str) -> Any:
        value = next((self.settings[name] for name in names if self.settings.get(name)), None)
        return max(value) if isinstance(value, (list, tuple)) else value

    @property
    def channels(self) -> int:
        return int(self.setting("in_channels")) // (PACKED_SIDE**2 if self.is_packed else 1)

    def inputs(self) -> tuple[dict[str, Any], dict[str, int]]:
        """The inputs, and the default lengths of their axes. Without an autoencoder, the images are the latents."""
        channels, side = self.channels, self.setting("sample_size") or (PACKED_DEFAULT_SIZE if self.is_packed else None)
        if self.autoencoder:
            config = self.frozen[self.autoencoder].config
            channels = config.in_channels
            side = side and side * 2 ** (len(config.get("block_out_channels") or config.encoder_block_out_channels) - 1)
        inputs = {"images": {"shape": ["batch_size", channels, "image_size", "image_size"], "dtype": "f32"}}
        width = self.setting("encoder_hid_dim", "caption_channels", "joint_attention_dim", "cross_attention_dim")
        if width and "encoder_hidden_states" in self.takes:
            inputs["prompts"] = {"shape": ["batch_size", "seq_len", width], "dtype": "f32"}
        prompt = UNET_PROMPT if "sample" in self.takes else TRANSFORMER_PROMPT
        return inputs, {"seq_len": prompt, **({"image_size": side} if side else {})}

    def forward(self, images: torch.Tensor, prompts: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            clean = self.encoded(images, prompts)
        noise = torch.randn_like(clean)
        noisy, given = clean + noise, self.conditions(clean, prompts)
        if self.is_packed:
            noisy = torch.nn.functional.pixel_unshuffle(noisy, PACKED_SIDE).flatten(2).transpose(1, 2)
            given |= {
                "img_ids": noisy.new_zeros(noisy.shape[1], 3),
                "txt_ids": noisy.new_zeros(given["encoder_hidden_states"].shape[1], 3),
            }
        predicted = self.denoiser(noisy, **{name: value for name, value in given.items() if name in self.takes})[0]
        return {
            "loss": torch.nn.functional.mse_loss(predicted.float(), torch.randn_like(predicted, dtype=torch.float32))
        }

    def encoded(self, images: torch.Tensor, prompts: torch.Tensor | None) -> torch.Tensor:
        for name, encoder in self.frozen.items():
            if name.startswith("text_encoder") and prompts is not None:
                length = min(prompts.shape[1], getattr(encoder.config, "max_position_embeddings", prompts.shape[1]))
                encoder(prompts.new_zeros(len(prompts), length, dtype=torch.long))
        if not self.autoencoder:
            return images
        result = self.frozen[self.autoencoder].encode(images)[0]
        latents = result.sample() if hasattr(result, "sample") else result
        # A model that inpaints or edits takes further channels.
        return latents.repeat(1, -(-self.channels // latents.shape[1]), 1, 1)[:, : self.channels]

    def conditions(self, like: torch.Tensor, prompts: torch.Tensor | None) -> dict[str, Any]:
        """Whatever a denoiser may take beside its noisy input. None of it but the prompts is large."""
        rows = len(like)
        ones = like.new_ones(rows, dtype=torch.long)
        given: dict[str, Any] = {"timestep": ones, "encoder_hidden_states": prompts}
        if self.setting("num_class_embeds", "class_embed_type") or self.settings.get("norm_type") == "ada_norm_zero":
            given["class_labels"] = ones - 1
        if width := self.setting("pooled_projection_dim"):
            given["pooled_projections"] = like.new_zeros(rows, width)
        if self.setting("guidance_embeds"):
            given["guidance"] = like.new_ones(rows)
        if self.settings.get("addition_embed_type") == "text_time":
            # SDXL joins the pooled prompt with the embeddings of some sizes, and only the total width is in its config.
            width = self.setting("projection_class_embeddings_input_dim") - self.setting("addition_time_embed_dim")
            given["added_cond_kwargs"] = {
                "text_embeds": like.new_zeros(rows, width),
                "time_ids": like.new_zeros(rows, 1),
            }
        elif getattr(self.denoiser, "use_additional_conditions", False):
            given["added_cond_kwargs"] = {"resolution": like.new_ones(rows, 2), "aspect_ratio": like.new_ones(rows, 1)}
        return given
