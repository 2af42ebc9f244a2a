"""`resolve` and `resolve_file`, with real probes in PyTorch."""

import pytest
import torch
import transformers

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
