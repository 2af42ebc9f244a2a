"""The recipes of docs/trainers.md, as they are written. Folders with tiny models stand where the hub's would be."""

import functools
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import diffusers
import pytest
import transformers
from small import LAYERS, QUICK, TEXT, llama, t5, tokenizer, triplets

import batchfit

PAGE = (Path(__file__).parents[2] / "docs/trainers.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^## ([^\n]+)\n(?:(?!\n## ).)*?```python\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
COMMANDS = re.findall(r"^batchfit (find .*)", PAGE, re.MULTILINE)
# The training size of each, of 32 examples.
EXPECTED = {"transformers": 32, "TRL": 16, "sentence-transformers": 32, "Lightning": 32}


@pytest.mark.parametrize("library", RECIPES)
@pytest.mark.long
def test_recipe(library, monkeypatch, tmp_path):
    bert = transformers.BertModel(transformers.BertConfig(**TEXT))
    models = {
        "google-t5/t5-small": t5(),
        "distilbert/distilgpt2": llama(),
        "sentence-transformers/all-MiniLM-L6-v2": bert,
    }
    for name, model in models.items():
        model.save_pretrained(name)
        tokenizer().save_pretrained(name)
    for name in ("train.jsonl", "test.jsonl"):
        Path(name).write_text("\n".join(map(json.dumps, triplets(32))))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    for name in ("fit_trainer", "fit_lightning"):
        options = {**QUICK, "confirm": library == "transformers", "confirm_steps": 2}
        monkeypatch.setattr(batchfit, name, functools.partial(getattr(batchfit, name), **options))
    names = {"__name__": "__main__"}
    exec(RECIPES[library], names)
    trainer = names["trainer"]
    assert names["report"].recommended == EXPECTED[library] and getattr(trainer, "global_step", None) != 0
    assert set(RECIPES) == set(EXPECTED)


@pytest.mark.long
def test_commands():
    sight = {**LAYERS, "image_size": 16, "patch_size": 8}
    transformers.LlavaConfig(vision_config=sight, text_config=dict(TEXT), image_token_index=42).save_pretrained(
        "my-llava"
    )
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
    unet = diffusers.UNet2DModel(sample_size=8, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained("my-pipeline")
    quick = ["--memory=2GiB", "--min=2", "--max=2", "--no-confirm", "--json", f"--python={sys.executable}"]
    reports = [
        subprocess.check_output([sys.executable, "-m", "batchfit", *shlex.split(each), *quick]) for each in COMMANDS
    ]
    images = [json.loads(report)["inputs"][-1]["shape"] for report in reports]
    assert images == [[2, 3, 64, 64], [2, 3, 8, 8], [2, 2, 3, 16, 16]]
