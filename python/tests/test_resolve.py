"""`resolve` and `resolve_file`, with real probes in PyTorch."""

import json
import os

import pytest
import torch
import transformers
from small import TEXT

import batchfit

SOUP = """\
base: tiny-llama
data: {train: ./chats.jsonl, max_length: 256}
training:
  batch_size: auto  # found by running it
  auto_batch_size_strategy: probe
  quantization: none
  gradient_checkpointing: true
  lora: {r: 4, target_modules: [q_proj]}
"""


def test_auto_is_the_estimate_on_a_cpu_and_a_number_is_left_alone():
    run = {"seq_len": 256, "memory": "12GiB", "device": "cpu"}
    expected = batchfit.estimate("gpt2", **run).max_batch
    for model in ("gpt2", transformers.GPT2Config(architectures=["GPT2LMHeadModel"])):
        resolution = batchfit.resolve("Auto", model, **run)
        assert (resolution.batch_size, resolution.strategy) == (expected, "static")
    fixed = batchfit.resolve(4, "no/such-model", effective_batch=32)
    assert (fixed.batch_size, fixed.strategy, fixed.accumulation["steps"]) == (4, None, 8)


def test_no_answer_is_an_exception(tmp_path):
    with pytest.raises(batchfit.NothingFitsError, match="Nothing fits"):
        batchfit.resolve("auto", "llama-3.1-8b", gpu="t4", seq_len=512, precision="bf16")
    for wrong in (0, None, True, 2.5, "many"):
        with pytest.raises(batchfit.UsageError, match="batch size"):
            batchfit.resolve(wrong, "gpt2")
    (tmp_path / "soup.yaml").write_text(SOUP)
    with pytest.raises(batchfit.NothingFitsError):
        batchfit.resolve_file("soup.yaml", model="llama-3.1-70b", gpu="t4", write=True)
    assert (tmp_path / "soup.yaml").read_text() == SOUP


def test_a_keyword_that_is_false_overrides_the_file(tmp_path):
    (tmp_path / "soup.yaml").write_text(SOUP)
    run = {"model": "gpt2", "lora_targets": ["c_attn"], "gpu": "t4", "strategy": "static"}
    without = batchfit.resolve_file("soup.yaml", checkpointing=False, **run)
    assert without.batch_size < batchfit.resolve_file("soup.yaml", **run).batch_size


@pytest.mark.long
def test_a_soup_config_is_probed_in_pytorch_with_its_own_step(tmp_path):
    (tmp_path / "soup.yaml").write_text(SOUP)
    limits = {"memory": "2GiB", "max": 3, "headroom": 0, "confirm_steps": 2}
    resolved = batchfit.resolve_file("soup.yaml", write=True, effective_batch=8, **limits)
    report = resolved.training.report
    assert report.framework.startswith("pytorch") and report.confirmed
    assert report.inputs[0]["shape"] == [2, 256]
    assert report.parameters > batchfit.estimate("tiny-llama").parameters, "the adapters are missing"
    written = "batch_size: 2  # found by running it\n  gradient_accumulation_steps: 4\n"
    assert (tmp_path / "soup.yaml").read_text() == SOUP.replace("batch_size: auto  # found by running it\n", written)


def test_a_factory_is_probed_to_its_limit_and_remembered(tmp_path):
    options = {"memory": "1GiB", "optimizer": "sgd", "tolerance": "50%", "headroom": "50%", "confirm_steps": 2}
    resolution = batchfit.resolve("auto", lambda: torch.nn.Linear(1, 1 << 22), (-1, 1), start=16, **options)
    assert resolution.strategy == "probe" and resolution.report.limited_by == "memory"
    assert resolution.batch_size < resolution.report.largest < 64
    assert len(list((tmp_path / "cache" / "results").iterdir())) == 1


@pytest.mark.long
def test_a_config_with_images_is_traced_with_them(tmp_path):
    layers = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    parts = {"text_config": {"model_type": "llama", **layers}, "vision_config": {**layers, "image_size": 448}}
    (tmp_path / "llava.json").write_text(json.dumps({"model_type": "llava", "image_token_index": 5, **parts}))
    keys = "model_name_or_path: llava.json\nper_device_train_batch_size: auto\nstage: sft\ncutoff_len: 64\n"
    (tmp_path / "run.yaml").write_text(keys)
    estimate = batchfit.resolve_file("run.yaml", gpu="t4", max=2, host_memory="4GiB").training.estimate
    # The image's 196 tokens have logits too: in fp32, and three times over.
    assert estimate.method == "trace" and estimate.bytes_per_sample > (64 + 196) * 32000 * 4 * 3


TOOL = """\
import sys, torch, yaml
config = yaml.safe_load(open(sys.argv[2]))
open(config["output_dir"] + "/checkpoint", "x").close()
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.empty(1 << 50 if config["micro_batch_size"] > 1 else 1)
for _ in range(8):
    model(torch.ones(config["micro_batch_size"], 1)).sum().backward()
    optimizer.step()
"""


@pytest.mark.long
def test_a_tool_that_is_installed_is_probed_through_its_own_command(tmp_path, monkeypatch):
    (tmp_path / "site/axolotl/cli").mkdir(parents=True)
    (tmp_path / "site/axolotl/__init__.py").touch()
    (tmp_path / "site/axolotl/cli/main.py").write_text(TOOL)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT)).save_pretrained("model")
    (tmp_path / "run.yml").write_text("base_model: model\nmicro_batch_size: auto\noutput_dir: out\n")
    resolved = batchfit.resolve_file("run.yml", strategy="probe", memory="3GiB", start=2, max=2)
    assert resolved.batch_size == 1 and "the tool's own step" in resolved.reason
    assert not (tmp_path / "out").exists()
