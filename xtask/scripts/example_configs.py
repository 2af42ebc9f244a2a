"""Resolves every example config in checkouts of Axolotl, LLaMA-Factory, the alignment handbook and open-r1.

    python xtask/scripts/example_configs.py BATCHFIT CHECKOUT...

Each batch size is set to `auto` in a copy. A small model stands in for the config's own: the first of its kind that has
the layers which the config adapts. It prints each config that does not resolve, and the share that does.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BATCH = re.compile(r"^(micro_batch_size|per_device_train_batch_size|per_device_eval_batch_size): *\d+", re.MULTILINE)
MODEL = re.compile(r"^(?:base_model|model_name_or_path|model): *(\S+)", re.MULTILINE)
HAS_IMAGES = re.compile(r"^(processor_type|image_max_pixels|image_size): *\S|^train_dataset:.*multimodal", re.MULTILINE)
HAS_EXPERTS = re.compile(r"moe|a\d+b|mixtral|\dx\d|\d+e\b|oss|deepseek|glm-?[45]\.|dbrx|jamba|kimi", re.IGNORECASE)
WRONG_LAYERS = re.compile("targets match no layer|Give LoRA targets among")

TEXT: dict[str, Any] = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 2}
TEXT |= {
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 1 << 20,
    "dtype": "bfloat16",
}
TOWER = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 336,
}
STAND_INS: dict[str, dict[str, Any]] = {
    "images": {
        "model_type": "llava",
        "architectures": ["LlavaForConditionalGeneration"],
        "dtype": "bfloat16",
        "image_token_index": 31999,
        "text_config": {"model_type": "llama", **TEXT},
        "vision_config": {"model_type": "clip_vision_model", "patch_size": 14, **TOWER},
    },
    "experts": {"model_type": "qwen2_moe", "num_experts": 8, "num_experts_per_tok": 2, **TEXT},
    "llama": {"model_type": "llama", **TEXT},
    "phi3": {"model_type": "phi3", "pad_token_id": 0, **TEXT},
    "neox": {"model_type": "gpt_neox", **TEXT},
    "gpt2": {"model_type": "gpt2", "n_layer": 2, "n_positions": 1 << 14},
}


def stand_ins_for(text: str) -> list[str]:
    model = MODEL.search(text)
    kinds = ["images"] if HAS_IMAGES.search(text) else ["experts"] if model and HAS_EXPERTS.search(model[1]) else []
    return [*kinds, "llama", "phi3", "neox", "gpt2", "experts"]


def resolve(batchfit: str, checkout: Path, config: Path, folder: Path) -> tuple[str, str]:
    """The outcome, and what was said."""
    text = config.read_text()
    copy = folder / "-".join(config.relative_to(checkout.parent).parts)
    copy.write_text(BATCH.sub(r"\1: auto", text))
    for name in stand_ins_for(text):
        flags = ["--model", str(folder / f"{name}.json"), "--gpu", "h100", "--host-memory", "4GiB"]
        ran = subprocess.run([batchfit, "resolve", str(copy), *flags], cwd=checkout, capture_output=True, text=True)
        if not WRONG_LAYERS.search(ran.stderr):
            break
    said = next((line for line in ran.stderr.splitlines() if line.startswith(("error", "Nothing fits"))), "")
    names_a_key = any(re.search(rf"\b{re.escape(key.split('.')[-1])}:", text) for key in re.findall("`(.+?)`", said))
    refused = "refused by a key" if names_a_key else "REFUSED WITHOUT A KEY"
    outcome = {0: "resolved", 1: "nothing fits", 2: refused}.get(ran.returncode, "FAILED")
    return outcome, said.replace(f"{copy}, ", "").split("; ")[0][:200]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("batchfit")
    parser.add_argument("checkouts", nargs="+", type=lambda path: Path(path).resolve())
    arguments = parser.parse_args()
    configs = [
        (checkout, config)
        for checkout in arguments.checkouts
        for folder in ("examples", "recipes")
        for config in sorted((checkout / folder).rglob("*.y*ml"))
        if BATCH.search(config.read_text())
    ]
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        for stand_in, fields in STAND_INS.items():
            Path(name, f"{stand_in}.json").write_text(json.dumps(fields))
        results = pool.map(lambda each: resolve(arguments.batchfit, each[0], each[1], Path(name)), configs)
        for (checkout, config), (outcome, said) in zip(configs, results, strict=True):
            outcomes[outcome] += 1
            if outcome != "resolved":
                print(f"{outcome}: {config.relative_to(checkout.parent)}: {said}", flush=True)
    print(f"{dict(outcomes)}: {outcomes['resolved'] / len(configs):.1%} of {len(configs)} resolve")


if __name__ == "__main__":
    main()
