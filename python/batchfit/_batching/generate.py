"""Generation in planned batches."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .._api.profile import Profile
from .._bridge.errors import NothingFitsError, UsageError
from .._bridge.options import Share
from .parts import is_about_size, is_encoder_decoder, release_memory, too_long_alone
from .plan import make_plan


def generate(
    model: Any,
    prompts: Sequence[str] | Sequence[Sequence[int]],
    *,
    max_new_tokens: int,
    tokenizer: Any = None,
    profile: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    threshold: Share | None = None,
    base_batch: int | None = None,
    max_tokens: int | None = None,
    max_batch: int | None = None,
    **generation: Any,
) -> list[Any]:
    """Runs `model.generate` on batches of similar lengths, and returns what follows each prompt, in the prompts' order.

    A batch that runs out of memory is split. The limit is one of `profile`, `base_batch` and `max_tokens`, and counts
    the new tokens.

    Args:
        model: A transformers model that can generate.
        prompts: Lists of token ids, or texts. The results are of the same kind.
        max_new_tokens: As for `model.generate`.
        tokenizer: The model's tokenizer, if the prompts are text.
        profile: A `Profile` or its path. It should have the mode "generate", and as many `new_tokens`.
        threshold, base_batch, max_tokens, max_batch: As for `plan`.
        generation: Further keywords of `model.generate`. With `num_return_sequences` above 1, each result is a list.

    Raises:
        NothingFitsError: If one prompt alone runs out of memory.
        UsageError: If a setting is wrong, or a prompt is beyond the limit even alone.

    Example:
        >>> import batchfit, transformers
        >>> config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, eos_token_id=None)
        >>> model = transformers.GPT2LMHeadModel(config).eval()
        >>> results = batchfit.generate(model, [[5, 6, 7], [8]], max_new_tokens=2, max_tokens=64)
        >>> [len(tokens) for tokens in results]
        [2, 2]
    """
    if isinstance(prompts, str):
        raise UsageError("prompts is one text; give a list of them")
    if len(prompts) == 0:
        return []
    is_text = isinstance(prompts[0], str)
    if is_text and tokenizer is None:
        raise UsageError("the prompts are text; give a tokenizer, or their token ids")
    ids = tokenizer(list(prompts))["input_ids"] if is_text else prompts
    if isinstance(profile, (str, os.PathLike)):
        profile = Profile.load(profile)
    limit = {"profile": profile, "threshold": threshold, "base_batch": base_batch, "max_tokens": max_tokens}
    settings = {**limit, "max_batch": max_batch, "shuffle": False, "world_size": 1}
    plan = make_plan(planned_lengths(model, ids, max_new_tokens, profile), settings)._core

    results: dict[int, list[list[int]]] = {}
    decisions, waiting = plan.fallback(), plan.epoch(0, None).batches()[::-1]
    while waiting:
        rows, *lengths = waiting.pop()
        (_, end), *_ = decisions.split(len(rows), *lengths)
        try:
            outputs = continuations(model, [ids[row] for row in rows[:end]], max_new_tokens, generation)
            results.update(zip(rows[:end], outputs, strict=True))
        except Exception as error:
            if not is_about_size(error):
                raise
            if not decisions.tighten(end, *lengths):
                raise NothingFitsError(too_long_alone(*lengths)) from error
            end = 0
        if end == 0:
            release_memory()
        if end < len(rows):
            waiting.append((rows[end:], lengths[0], lengths[1]))

    ordered = [results[row] for row in range(len(ids))]
    if is_text:
        ordered = [tokenizer.batch_decode(sequences, skip_special_tokens=True) for sequences in ordered]
    return [sequences[0] if len(sequences) == 1 else sequences for sequences in ordered]


def planned_lengths(model: Any, ids: Any, new_tokens: int, profile: Mapping[str, Any] | None) -> list[Any]:
    if profile is not None and profile["mode"] == "generate" and profile["target_len"] is None:
        # Its trials generated too.
        return [len(prompt) for prompt in ids]
    return [(len(prompt), new_tokens) if is_encoder_decoder(model) else len(prompt) + new_tokens for prompt in ids]


def continuations(model: Any, prompts: list[Any], new_tokens: int, generation: Mapping[str, Any]) -> list[list[Any]]:
    """For each prompt, its sequences: without the prompt, and up to the token that ends them."""
    import torch

    config = generation.get("generation_config") or model.generation_config
    eos = generation.get("eos_token_id", config.eos_token_id)
    ends = [] if eos is None else torch.as_tensor(eos).flatten().tolist()
    pad = next(id for id in (generation.get("pad_token_id"), config.pad_token_id, *ends, 0) if id is not None)

    width, has_encoder = max(map(len, prompts)), is_encoder_decoder(model)
    input_ids = torch.full((len(prompts), width), pad, dtype=torch.long)
    attention_mask = torch.zeros_like(input_ids)
    for row, prompt in enumerate(prompts):
        # A decoder goes on from the last position, so its padding is on the left.
        place = (row, slice(0, len(prompt)) if has_encoder else slice(width - len(prompt), width))
        input_ids[place], attention_mask[place] = torch.as_tensor(prompt), 1
    inputs = {"input_ids": input_ids.to(model.device), "attention_mask": attention_mask.to(model.device)}
    output = model.generate(**inputs, **{**generation, "max_new_tokens": new_tokens, "pad_token_id": pad})

    sequences = []
    for sequence in getattr(output, "sequences", output)[:, 1 if has_encoder else width :].tolist():
        sequences.append(sequence[: next((at + 1 for at, id in enumerate(sequence) if id in ends), None)])
    each = len(sequences) // len(prompts)
    return [sequences[at : at + each] for at in range(0, len(sequences), each)]
