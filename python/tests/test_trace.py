"""Estimates from a model's own code, beside what real steps hold."""

import json
import subprocess
import sys
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import batchfit

SMALL = {"host_memory": "4GiB"}
LLAMA = {
    **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 2000, "hidden_size": 256},
    **{"intermediate_size": 704, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2},
}


class LiveBytes(TorchDispatchMode):
    def __init__(self, model):
        super().__init__()
        self.sizes, self.peak = {}, 0
        self.see([*model.parameters(), *model.buffers()])

    def see(self, values):
        for storage in (each.untyped_storage() for each in tree_leaves(values) if isinstance(each, torch.Tensor)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, id(storage))
        self.peak = max(self.peak, sum(self.sizes.values()))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.see(result)
        return result


def real_peak(model, make_batch, loss):
    with LiveBytes(model) as live:
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            batch = make_batch(3)
            loss(model(*batch), batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            del batch
    return live.peak


def timm_model(name):
    return lambda: __import__("timm").create_model(name), lambda size: (torch.rand(size, 3, 224, 224),)


def unet():
    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    return __import__("diffusers").UNet2DModel(sample_size=32, block_out_channels=[32, 64], **blocks)


def volumes():
    nn = torch.nn
    stem = [nn.Conv3d(1, 16, 3, padding=1), nn.BatchNorm3d(16), nn.ReLU(inplace=True), nn.MaxPool3d(2), nn.Dropout3d()]
    return nn.Sequential(
        *stem, nn.Conv3d(16, 32, 3), nn.GELU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(32, 4)
    )


@pytest.mark.parametrize(
    ("build", "make_batch"),
    [
        timm_model("convnext_atto"),
        timm_model("swin_tiny_patch4_window7_224"),
        (unet, lambda size: (torch.rand(size, 3, 32, 32), torch.ones(size))),
        (volumes, lambda size: (torch.rand(size, 1, 32, 32, 32),)),
    ],
    ids=["convnext", "swin", "unet", "3d"],
)
def test_a_trace_for_the_cpu_has_the_tensors_of_a_real_step(build, make_batch):
    def loss(output, batch):
        return getattr(output, "sample", output).square().mean()

    traced = batchfit.estimate(build, make_batch=make_batch, loss=loss, batch=3, device="cpu", memory="4GiB", **SMALL)
    assert traced.method == "trace"
    assert traced.peak_bytes == pytest.approx(real_peak(build(), make_batch, loss), rel=0.01)
    assert sum(module["bytes"] for module in traced.modules) == traced.peak_bytes


@pytest.mark.parametrize(
    "run",
    [
        {"precision": "amp-bf16", "effective_batch": 512, "gpus": 2},
        {"precision": "int4", "lora_rank": 8, "checkpointing": True, "keep_outputs": True},
        {"precision": "bf16", "mode": "generate", "new_tokens": 20},
        {"precision": "bf16", "mixed_precision": True, "fused_loss": True, "optimizer": "adamw-8bit"}
        | {"master_weights": True, "gpus": 2, "sharding": "zero3", "batch": 512, "memory": "16GiB"},
    ],
    ids=["accumulating", "qlora", "generating", "sharded"],
)
def test_the_graph_and_the_trace_agree(run):
    graph, traced = (
        batchfit.estimate(LLAMA, seq_len=256, trace=each, **{"memory": "3GiB", **run}, **SMALL)
        for each in (False, True)
    )
    assert (graph.method, traced.method, graph.parameters) == ("graph", "trace", traced.parameters)
    assert (graph.batch, graph.trainable_parameters) == (traced.batch, traced.trainable_parameters)
    assert traced.max_batch == pytest.approx(graph.max_batch, rel=0.12 if "new_tokens" in run else 0.05)
    assert traced.peak_bytes == pytest.approx(graph.peak_bytes, rel=0.05)


def test_sizes_that_grow_with_the_square_of_the_batch_are_traced_at_the_answer():
    def all_pairs(output, batch):
        return torch.cdist(output, output).softmax(1).diagonal().sum()

    def estimate(**options):
        model = torch.nn.Linear(8, 8).to("meta")
        return batchfit.estimate(model, (-1, 8), loss=all_pairs, memory="2GiB", **options, **SMALL)

    largest = estimate().max_batch
    at_the_answer = estimate(batch=largest)
    assert at_the_answer.fits and at_the_answer.utilization > 0.8


def test_a_shape_that_depends_on_data_is_bounded_and_a_branch_is_refused():
    class Picky(torch.nn.Linear):
        def forward(self, x):
            scores = super().forward(x)
            if self.branches and scores.sum() > 0:
                return scores
            return scores[scores[:, 0] > 0].cuda().repeat(1, 100).exp()

    model = Picky(8, 1000)
    model.branches = False
    bounded = batchfit.estimate(model, (-1, 8), batch=100, **SMALL)
    assert bounded.peak_bytes > 100 * 100_000 * 4 and "as if they selected every element" in bounded.warnings[0]
    model.branches = True
    with pytest.raises(batchfit.UsageError, match=r"`if tensor:` depends on the values.*in `forward`.*line \d+"):
        batchfit.estimate(model, (-1, 8), **SMALL)


def test_what_a_model_keeps_or_adds_by_chance_is_counted():
    class Keeper(torch.nn.Linear):
        def forward(self, x):
            self.last = super().forward(x).repeat(1, 1 << 18 if torch.rand(()) < 0.5 else 1)
            return self.last.sum()

    estimate = batchfit.estimate(Keeper(1, 1), (-1, 1), mode="infer", batch=8, **SMALL)
    assert estimate.peak_bytes == pytest.approx(2 * 8 * (1 << 20), rel=0.01)


def test_a_trainer_is_traced_on_its_longest_example_and_left_as_it_was(tmp_path):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**LLAMA))
    before = model.lm_head.weight.clone()
    rows = [dict.fromkeys(["input_ids", "labels"], [5] * length) for length in (8, 200, 30, 8)]

    def collate(rows):
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
        return {"input_ids": padded, "labels": padded}

    args = transformers.TrainingArguments(tmp_path / "out", per_device_train_batch_size=4, use_cpu=True, report_to=[])
    traced = batchfit.estimate(transformers.Trainer(model, args, collate, rows), gpu="t4", **SMALL)
    graph = batchfit.estimate(LLAMA, batch=4, seq_len=200, unpadded=True, optimizer="adamw-fused", gpu="t4")
    assert (traced.batch, traced.fits) == (4, True) and traced.peak_bytes == pytest.approx(graph.peak_bytes, rel=0.1)
    assert torch.equal(before, model.lm_head.weight)


def command(folder, *words):
    line = [sys.executable, "-m", "batchfit", "estimate", *words, "--json", "--host-memory", "4GiB"]
    return subprocess.run([*line, "--python", sys.executable], cwd=folder, capture_output=True, text=True)


@pytest.mark.long
def test_a_factory_is_cached_until_a_file_that_it_reads_changes(tmp_path):
    (tmp_path / "width.txt").write_text("100000")
    (tmp_path / "net.py").write_text(
        "import pathlib, random, torch\n"
        "def build():\n"
        "    pathlib.Path('written.txt').touch()\n"
        "    width = int(pathlib.Path('width.txt').read_text())\n"
        "    layers = [torch.nn.Linear(width, width, device='cuda'), torch.nn.BatchNorm1d(width)]\n"
        "    return type(f'Net{random.random()}', (torch.nn.Sequential,), {})(*layers)\n"
    )

    def estimate(width, *more):
        return json.loads(command(tmp_path, "net.py:build", "--shapes", f"(-1, {width})", *more).stdout)

    first, again = estimate(100_000), estimate(100_000, "--report", "page.html", "--gpu", "t4")
    assert first["parameters"] == 10**10 + 300_000 and first["batch"] == 2
    assert first["modules"][0]["name"] == "0" and "Where the peak is" in (tmp_path / "page.html").read_text()
    assert again["max_batch"] == 0 and estimate(100_000)["family"] == first["family"]
    (tmp_path / "width.txt").write_text("100000 ")
    assert estimate(100_000)["family"] != first["family"]
    assert not (tmp_path / "written.txt").exists()


def test_an_unknown_family_is_traced_by_itself(tmp_path):
    small = {"hidden_size": 64, "state_size": 8, "num_heads": 4, "head_dim": 32, "n_groups": 1, "num_hidden_layers": 2}
    limit = [0.0, {"__float__": "Infinity"}]
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mamba2", "time_step_limit": limit, **small}))
    answer = json.loads(command(tmp_path, "config.json", "--seq-len", "64").stdout)
    transformers = pytest.importorskip("transformers")
    model = transformers.Mamba2ForCausalLM(transformers.Mamba2Config(**small))
    assert (answer["method"], answer["family"], answer["parameters"]) == ("trace", "mamba2", model.num_parameters())


def test_a_model_that_fails_on_an_image_is_not_answered_for_text_alone(tmp_path):
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    # Its projection is not as wide as its text.
    parts = {"text_config": {**tower, "model_type": "gemma", "num_key_value_heads": 2}, "projection_dim": 8}
    config = {"model_type": "paligemma", "vision_config": {**tower, "projection_dim": 8}, **parts}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(batchfit.UsageError, match="images 0"):
        batchfit.estimate("config.json", seq_len=8, **SMALL)
