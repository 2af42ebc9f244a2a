"""Inputs and labels for each task, on tiny real models. One process loads them all, to import transformers once."""

import json

import pytest
import torch

import batchfit
from batchfit._api.find import search
from batchfit._bridge.in_process import InProcess

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = {**LAYERS, "vocab_size": 99, "max_position_embeddings": 40}
PAIR = {"d_model": 16, "vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
STACKS = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
}
CONFIGS = {
    "llama": TEXT,
    "bert": TEXT,
    "roberta": TEXT,
    "t5": {**PAIR, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2},
    "vit": {**LAYERS, "image_size": 32},
    "resnet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
    "whisper": {**PAIR, **STACKS, "max_source_positions": 10, "decoder_start_token_id": 1},
    "wav2vec2": {**LAYERS, "conv_dim": [4] * 7, "num_conv_pos_embeddings": 4},
}
SIGHT = {**LAYERS, "image_size": 32, "patch_size": 8}
WORDS = {**TEXT, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 4096, "pad_token_id": 0}
MROPE = {**WORDS, "rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
QWEN_SIGHT = {"depth": 1, "hidden_size": 16, "num_heads": 2, "patch_size": 8, "out_hidden_size": 16}
QWEN = {"text_config": MROPE, "image_token_id": 98, "video_token_id": 97, "vision_start_token_id": 96}
SEEING = {"text_config": WORDS, "vision_config": SIGHT, "image_token_index": 98}
# By family: its config, and the tokens of one image of 64 pixels a side.
VISION_LANGUAGE = {
    "llava": (SEEING, 16),
    "llava_next": ({**SEEING, "image_grid_pinpoints": [[32, 64], [64, 64]]}, 16 + 8 * 9),
    "paligemma": ({**SEEING, "projection_dim": 16, "hidden_size": 16}, 16),
    "gemma3": ({**SEEING, "mm_tokens_per_image": 4}, 4),
    "mistral3": ({**SEEING, "vision_config": {**SIGHT, "image_size": 128, "head_dim": 8}}, 16),
    "idefics3": ({**SEEING, "image_token_id": 98, "pad_token_id": 0}, 17 * 4),
    "internvl": ({**SEEING, "image_token_id": 98}, 5 * 4),
    "qwen2_vl": ({**QWEN, "vision_config": {**QWEN_SIGHT, "embed_dim": 16}}, 16),
    "qwen2_5_vl": ({**QWEN, "vision_config": {**QWEN_SIGHT, "intermediate_size": 16}}, 16),
    "qwen3_vl": (
        {**QWEN, "vision_config": {**QWEN_SIGHT, "intermediate_size": 16, "deepstack_visual_indexes": [0]}},
        16,
    ),
}
TOKENS = {"input_ids": [2, 8], "attention_mask": [2, 8]}


def run(tmp_path, family, fields=None, **options):
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": family, **CONFIGS.get(family, {}), **(fields or {})})
    )
    options = {"max": 2, "start": 2, "confirm": False, "headroom": 0, **options}
    with InProcess(None, "4GiB") as here:
        return search(tmp_path, options, {}, progress=False, ranks=None, start_in_process=here)


@pytest.mark.parametrize(
    ("family", "options", "expected"),
    [
        ("llama", {}, {**TOKENS, "labels": [2, 8]}),
        ("llama", {"task": "classification"}, {**TOKENS, "labels": [2]}),
        ("llama", {"lora_rank": 2, "checkpointing": True, "precision": "amp-bf16"}, {**TOKENS, "labels": [2, 8]}),
        ("llama", {"mode": "generate", "new_tokens": 3, "precision": "bf16"}, TOKENS),
        ("bert", {"optimizer": "adafactor", "attention": "eager"}, {**TOKENS, "labels": [2, 8]}),
        ("bert", {"task": "classification", "optimizer": "adamw-fused"}, {**TOKENS, "labels": [2]}),
        ("bert", {"task": "token-classification"}, {**TOKENS, "labels": [2, 8]}),
        ("bert", {"task": "question-answering"}, {**TOKENS, "start_positions": [2], "end_positions": [2]}),
        ("bert", {"task": "base"}, TOKENS),
        ("t5", {"target_len": 5}, {**TOKENS, "labels": [2, 5]}),
        ("t5", {"mode": "infer"}, {**TOKENS, "decoder_input_ids": [2, 8]}),
        ("t5", {"mode": "generate"}, TOKENS),
        ("whisper", {}, {"input_features": [2, 80, 20], "labels": [2, 8]}),
        ("wav2vec2", {"set": {"samples": 8000}}, {"input_values": [2, 8000], "labels": [2, 8]}),
        ("vit", {"seq_len": None}, {"pixel_values": [2, 3, 32, 32], "labels": [2]}),
        ("resnet", {"seq_len": None}, {"pixel_values": [2, 3, 224, 224], "labels": [2]}),
        ("llama", {"seq_len": None, "shapes": "(-1, 8)"}, {**TOKENS, "labels": [2, 8]}),
    ],
)
def test_a_step_runs_with_no_shapes_given(tmp_path, family, options, expected):
    report = run(tmp_path, family, **{"seq_len": 8, **options})
    assert {each["name"]: each["shape"] for each in report.inputs} == expected


@pytest.fixture
def calls():
    """The keywords with which each module of a trial is called, by its class."""
    seen = {}

    def note(module, args, kwargs, output):
        seen.setdefault(type(module).__name__, []).append((args, kwargs))

    with torch.nn.modules.module.register_module_forward_hook(note, with_kwargs=True):
        yield seen


@pytest.mark.parametrize("family", VISION_LANGUAGE)
def test_a_vision_language_model_gets_its_images(tmp_path, calls, family):
    fields, tokens = VISION_LANGUAGE[family]
    report = run(tmp_path, family, fields, seq_len=8, images=2, image_size=64)
    _, given = next(calls[name] for name in calls if name.endswith("ForConditionalGeneration"))[-1]
    assert report.run["images"] == 2 and given["pixel_values"].numel() > 0
    assert (given["input_ids"] == 98).sum(1).tolist() == [2 * tokens] * 2


def test_a_sample_has_one_image_unless_told_otherwise(tmp_path):
    def shapes(**options):
        return {each["name"]: each["shape"] for each in run(tmp_path, "llava", SEEING, seq_len=8, **options).inputs}

    assert shapes()["images"] == shapes(mode="generate")["images"] == [2, 1, 3, 32, 32]
    assert "images" not in shapes(images=0)


def test_a_model_that_pairs_texts_with_images_gets_both(tmp_path):
    report = run(tmp_path, "clip", {"text_config": TEXT, "vision_config": SIGHT}, seq_len=8, task="base")
    assert {each["name"]: each["shape"] for each in report.inputs} == {**TOKENS, "pixel_values": [2, 3, 32, 32]}


def test_a_length_search_stops_at_the_models_last_position(tmp_path):
    report = run(tmp_path, "roberta", axis="seq_len", max=None)
    assert (report.largest, report.limited_by) == (38, "size_limit")


def test_lora_adds_only_its_adapters(tmp_path):
    plain, adapted = (
        run(tmp_path, "llama", **options) for options in ({}, {"lora_rank": 2, "lora_targets": ["q_proj"]})
    )
    assert adapted.parameters - plain.parameters == 2 * 2 * 16


def test_a_repositorys_code_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (tmp_path / "own.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    fields = {**TEXT, "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    with pytest.raises(batchfit.UsageError, match="trust_remote_code"):
        run(tmp_path, "own", fields)
    assert run(tmp_path, "llama", fields).largest == 2 and not (tmp_path / "ran").exists()
    assert run(tmp_path, "own", fields, trust_remote_code=True).largest == 2 and (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("family", "options", "words"),
    [
        ("resnet", {"task": "causal-lm"}, "no head.*image-classification"),
        ("resnet", {"mode": "generate"}, "cannot generate"),
        ("llama", {"lora_rank": 2, "lora_targets": ["query"]}, "q_proj"),
        ("llama", {"images": 1}, "drop images"),
        ("llama", {"device": "cuda:0"}, "does not reach"),
    ],
)
def test_what_cannot_run_is_refused_with_a_next_step(tmp_path, family, options, words):
    with pytest.raises(batchfit.UsageError, match=words):
        run(tmp_path, family, **options)
