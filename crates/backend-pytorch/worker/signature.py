"""Finds the inputs and labels that suit a model, as the protocol's `signature`."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from .diffusion import Denoising
from .job import Job, UsageError
from .timm_models import inputs_of, is_timm
from .vision_language import Images, has_images_among_text, reads_images_and_text

Shape = list[Any]
BATCH = "batch_size"
TOKENS: Shape = [BATCH, "seq_len"]
AUDIO_LENGTHS = {"samples": 160_000, "frames": 1000}
# batch-finder's, which its users' calls rely on.
GUESSED_LENGTHS = {BATCH: 2, "seq_len": 64, "n_docs": 1}
OPTIONAL_TOKENS = ("attention_mask", "token_type_ids", "position_ids")
LANGUAGE_HEADS = ("CausalLM", "LMHeadModel", "MaskedLM", "ConditionalGeneration", "CTC")


def unwrap(model: torch.nn.Module) -> torch.nn.Module:
    """The model inside torch.compile's and peft's wrappers."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def is_transformers(model: torch.nn.Module) -> bool:
    return hasattr(model, "main_input_name") and hasattr(getattr(model, "config", None), "model_type")


def parameters_of(model: torch.nn.Module) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(model.forward).parameters.values())
    except ValueError:  # TorchScript
        return [inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)]


def describe(job: Job, model: torch.nn.Module, images: Images | None) -> dict[str, Any]:
    named = [each for each in parameters_of(model) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    config = getattr(model, "config", None)
    text: Any = config.get_text_config() if hasattr(config, "get_text_config") else config  # type: ignore[union-attr]
    lengths = job.default_lengths | AUDIO_LENGTHS | (GUESSED_LENGTHS if job.guess_shapes else {})
    signature: dict[str, Any] = {"defaults": lengths}
    if isinstance(getattr(text, "vocab_size", None), int):
        signature["vocabulary"] = text.vocab_size
    if is_timm(model) or isinstance(model, Denoising):
        needed, own_lengths = inputs_of(model) if is_timm(model) else model.inputs()
        names = [named[0].name, *list(needed)[1:]]
        needed = dict(zip(names, needed.values(), strict=True))
        lengths |= own_lengths
    elif is_transformers(model):
        needed = task_inputs(job, model, [each.name for each in named])
        if images:
            image_inputs, own_lengths = images.inputs()
            needed |= image_inputs
            lengths |= own_lengths
        elif reads_images_and_text(model) and job.images != 0 and not has_images_among_text(model):
            needed.setdefault("input_ids", {"shape": TOKENS})
            needed.setdefault("pixel_values", {"shape": media_shape("pixel_values", config), "dtype": "f32"})
        names = [each.name for each in named if each.name in needed or each.name in OPTIONAL_TOKENS]
        names += [name for name in needed if name not in names]
        limit = position_limit(job, model, text)
        signature["limits"] = {"seq_len": limit, "target_len": limit} if limit else {}
        signature["follows"] = {"target_len": "seq_len"}
    else:
        names = [each.name for each in named]
        wanted = [each for each in named if each.default is each.empty or (job.guess_shapes and usual_shape(each.name))]
        needed = {each.name: by_name(job, each.name, text) for each in wanted}
        if not all(needed.values()):
            needed = {}
    if job.input_names is not None:
        names = job.input_names
        needed = {name: needed.get(name) or by_name(job, name, text) for name in names}
    if job.needs_length and any("seq_len" in entry.get("shape", []) for entry in needed.values()):
        raise UsageError(
            "the batch depends on how long the examples are; give train_dataset, or the longest as seq_len"
        )
    signature["inputs"] = [{"name": name, **(needed.get(name) or {"optional": True})} for name in names]
    signature["fills"] = {name: fill for name, entry in needed.items() if (fill := entry.get("fill"))}
    return signature


def usual_shape(name: str) -> Shape | None:
    if "encoder" in name and ("input" in name or "mask" in name):
        return ["n_docs", *TOKENS]
    if any(word in name for word in ("input_ids", "label", *OPTIONAL_TOKENS)):
        return TOKENS
    return [BATCH, 3, "image_size", "image_size"] if "pixel" in name else None


def by_name(job: Job, name: str, config: Any) -> dict[str, Any]:
    shape = usual_shape(name.lower())
    if shape is None and job.guess_shapes:
        is_hidden = name.lower() in ("x", "input", "hidden_states", "inputs_embeddings")
        shape = [*TOKENS, first_of(config, "hidden_size", "embed_dim", "d_model") or 768] if is_hidden else TOKENS
    return {"shape": shape} if shape else {}


def first_of(config: Any, *names: str) -> Any:
    return next((getattr(config, name) for name in names if getattr(config, name, None)), None)


def task_inputs(job: Job, model: torch.nn.Module, accepted: list[str]) -> dict[str, dict[str, Any]]:
    config, main = model.config, model.main_input_name
    head = " ".join(each.__name__ for each in type(model).__mro__)
    tokens = [BATCH, 4, "seq_len"] if "MultipleChoice" in head else TOKENS
    inputs = {main: {"shape": tokens} if main == "input_ids" else {"shape": media_shape(main, config), "dtype": "f32"}}
    if main == "input_ids" and "attention_mask" in accepted:
        inputs["attention_mask"] = {"shape": tokens}
    # The only text of a model of speech or images is its output, so that has the length that `--seq-len` sets.
    target = [BATCH, "target_len"] if main == "input_ids" and config.is_encoder_decoder else TOKENS
    writes_text = any(ending in head for ending in LANGUAGE_HEADS) or (model.can_generate() and "labels" in accepted)
    if job.mode == "train":
        inputs |= labels(head, config, target if writes_text else None)
    if "decoder_input_ids" in accepted and job.mode != "generate" and not (writes_text and "labels" in inputs):
        inputs["decoder_input_ids"] = {"shape": target}
    return inputs


def media_shape(name: str, config: Any) -> Shape:
    config = first_of(config, "vision_config", "encoder") or config
    if name == "pixel_values":
        side = getattr(config, "image_size", None) or "image_size"
        frames = [config.num_frames] if getattr(config, "num_frames", None) else []
        return [
            BATCH,
            *frames,
            getattr(config, "num_channels", 3),
            *(side if isinstance(side, (list, tuple)) else [side] * 2),
        ]
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        # Whisper's encoder halves the frames, and takes exactly 30 seconds.
        return [BATCH, config.num_mel_bins, 2 * config.max_source_positions]
    features = first_of(config, "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim")
    return [BATCH, first_of(config, "max_length") or "frames", features] if features else [BATCH, "samples"]


def labels(head: str, config: Any, text: Shape | None) -> dict[str, dict[str, Any]]:
    def classes(shape: Shape, count: int) -> dict[str, Any]:
        return {"shape": shape, "dtype": "i64", "fill": {"ids": {"below": count}}}

    if "QuestionAnswering" in head:
        return {"start_positions": classes([BATCH], 1), "end_positions": classes([BATCH], 1)}
    if "TokenClassification" in head:
        return {"labels": classes(TOKENS, config.num_labels)}
    if "MultipleChoice" in head:
        return {"labels": classes([BATCH], 4)}
    if "Classification" in head:
        if config.num_labels == 1 or config.problem_type in ("regression", "multi_label_classification"):
            return {"labels": {"shape": [BATCH, config.num_labels], "dtype": "f32"}}
        return {"labels": classes([BATCH], config.num_labels)}
    return {"labels": classes(text, config.get_text_config(decoder=True).vocab_size)} if text else {}


def position_limit(job: Job, model: torch.nn.Module, config: Any) -> int | None:
    rows = first_of(config, "max_target_positions", "max_position_embeddings")
    if not isinstance(rows, int) or rows < 1:
        return None
    for name, table in model.named_modules():
        # RoBERTa's positions start after its padding index.
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            return int(rows - table.padding_idx - 1)
    grows = job.mode == "generate" and not model.config.is_encoder_decoder
    return max(rows - (job.new_tokens or 0), 1) if grows else rows
