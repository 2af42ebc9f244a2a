"""Models of timm and diffusers, from the configs that those libraries save. One process loads them all."""

import json

import diffusers
import pytest
import timm
import transformers

import batchfit
from batchfit._api.find import search
from batchfit._bridge.in_process import InProcess

BLOCKS = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}
UNET = {**BLOCKS, "sample_size": 8, "down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
PROMPTED = {**UNET, "cross_attention_dim": 16, "attention_head_dim": 2}
SDXL = {"addition_embed_type": "text_time", "addition_time_embed_dim": 4, "projection_class_embeddings_input_dim": 40}
ATTENTION = {"num_layers": 1, "attention_head_dim": 8, "num_attention_heads": 2}
JOINT = {**ATTENTION, "joint_attention_dim": 16, "pooled_projection_dim": 8}


def run(model, **options):
    options = {"max": 2, "start": 2, "confirm": False, "headroom": 0, **options}
    with InProcess(None, "4GiB") as here:
        report = search(model, options, {}, progress=False, ranks=None, start_in_process=here)
    return report, [each["shape"] for each in report.inputs]


def count(*models):
    return sum(weight.numel() for model in models for weight in model.parameters())


def test_a_timm_model_takes_the_size_that_its_config_gives(tmp_path):
    model = timm.create_model("test_vit", num_classes=7)
    timm.models._hub.save_config_for_hf(model, tmp_path / "config.json")
    report, shapes = run(tmp_path)
    assert (report.parameters, shapes) == (count(model), [[2, 3, 160, 160]])
    assert run(tmp_path, image_size=64, checkpointing=True, precision="bf16")[1] == [[2, 3, 64, 64]]


def test_a_timm_model_may_be_named():
    assert run("timm:test_resnet", image_size=32)[0].parameters == count(timm.create_model("test_resnet"))
    assert run("timm:resnet18.a3_in1k", mode="infer")[1] == [[2, 3, 160, 160]]
    with pytest.raises(batchfit.UsageError, match="no `resnet17`.*resnet1"):
        run("timm:resnet17")


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("UNet2DModel", {**UNET, "num_class_embeds": 3}, [[2, 3, 8, 8]]),
        ("UNet2DConditionModel", {**PROMPTED, **SDXL}, [[2, 4, 8, 8], [2, 77, 16]]),
        ("DiTTransformer2DModel", {**ATTENTION, "sample_size": 8}, [[2, 4, 8, 8]]),
        (
            "SD3Transformer2DModel",
            {**JOINT, "sample_size": 8, "caption_projection_dim": 16},
            [[2, 16, 8, 8], [2, 512, 16]],
        ),
        (
            "FluxTransformer2DModel",
            {**JOINT, "num_single_layers": 1, "axes_dims_rope": (2, 2, 4), "guidance_embeds": True},
            [[2, 16, 128, 128], [2, 512, 16]],
        ),
        ("AutoencoderKL", {"block_out_channels": (8,), "norm_num_groups": 4}, [[2, 3, 32, 32]]),
    ],
)
def test_a_diffusers_model_runs_with_no_shapes_given(tmp_path, name, fields, expected):
    model = getattr(diffusers, name)(**fields)
    model.save_config(tmp_path)
    report, shapes = run(tmp_path, checkpointing=True)
    assert (report.parameters, shapes) == (count(model), expected)


def test_a_pipeline_holds_its_frozen_parts_and_takes_pixels(tmp_path):
    stages = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    text = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    parts = {
        "vae": diffusers.AutoencoderKL(**BLOCKS, **stages),
        "text_encoder": transformers.CLIPTextModel(transformers.CLIPTextConfig(**text)),
        "unet": diffusers.UNet2DConditionModel(**PROMPTED),
    }
    unused = dict.fromkeys(("tokenizer", "safety_checker", "feature_extractor"))
    diffusers.StableDiffusionPipeline(**parts, **unused, scheduler=diffusers.DDPMScheduler()).save_pretrained(tmp_path)
    report, shapes = run(tmp_path)
    assert (report.parameters, shapes[0]) == (count(*parts.values()), [2, 3, 16, 16])
    assert run(tmp_path, lora_rank=2, lora_targets=["to_q"], image_size=32)[1][0] == [2, 3, 32, 32]


def test_what_trials_cannot_make_inputs_for_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"_class_name": "UNet1DModel"}))
    with pytest.raises(batchfit.UsageError, match="net.py:build"):
        run(tmp_path)
    with pytest.raises(batchfit.UsageError, match="find"):
        batchfit.estimate(tmp_path)
