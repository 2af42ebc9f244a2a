"""What a worker makes of the caller's model, and what it refuses."""

import os
import sys

import pytest
import torch
import transformers

import batchfit
from batchfit._bridge import shelf

ONCE = {"memory": "3GiB", "confirm": False, "max": 1, "progress": False}
MIB = 1 << 20


def llama(**sizes):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 64, **sizes}
    return transformers.LlamaConfig(num_attention_heads=2, architectures=["LlamaForCausalLM"], **sizes)


def with_sitecustomize(monkeypatch, folder, source):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep)


def test_a_twin_has_the_ties_the_buffers_and_random_weights():
    def check(model, inputs):
        assert model[0].weight is model[1].weight and model.table.tolist() == [1, 2] and model.view.tolist() == [2]
        assert 0 < model[0].weight.std() and model[0].weight.max() < 1

    model = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.Linear(300, 300))
    model[1].weight = torch.nn.init.constant_(model[0].weight, 5)
    model.register_buffer("table", torch.tensor([1, 2]))
    model.view = model.table[1:]
    model.register_forward_pre_hook(check)
    assert batchfit.find(model, (-1, 300), **ONCE).largest == 1


def test_a_module_on_meta_is_made_in_the_precision_that_is_asked_for():
    with torch.device("meta"):
        model = torch.nn.Sequential(torch.nn.Linear(1 << 14, 1 << 14), torch.nn.LayerNorm(1 << 14))
    # In fp32, even for a moment, the weights alone would take 1 GiB.
    report = batchfit.find(model, (-1, 1 << 14), mode="infer", precision="bf16", **{**ONCE, "memory": "1300MiB"})
    assert report.largest == 1 and report.memory[0]["loaded_bytes"] > 512 * MIB


@pytest.mark.long
def test_a_sharded_model_never_has_to_fit_whole(tmp_path):
    llama(hidden_size=512, intermediate_size=4096, num_hidden_layers=80, vocab_size=64).save_pretrained(tmp_path)
    # 2.2 GiB of weights.
    report = batchfit.find(
        tmp_path, seq_len=2, gpus=64, sharding="fsdp", optimizer="sgd", **{**ONCE, "memory": "1800MiB"}, steps=1
    )
    assert report.largest == 1


def test_a_quantised_model_is_as_it_was_loaded(tmp_path):
    pytest.importorskip("bitsandbytes")
    transformers.LlamaForCausalLM(llama()).save_pretrained(tmp_path)
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.LlamaForCausalLM.from_pretrained(tmp_path, quantization_config=four_bits, device_map="cpu")
    weight = model.model.layers[0].mlp.up_proj.weight
    kind, total = type(weight).__name__, weight.sum().item()

    def check(layer, inputs):
        if not hasattr(layer, "checked"):
            layer.checked = True
            assert (type(layer.weight).__name__, layer.weight.sum().item()) == (kind, total)

    model.model.layers[0].mlp.up_proj.register_forward_pre_hook(check)
    assert kind == "Params4bit" and batchfit.find(model, seq_len=8, lora_rank=2, **ONCE).largest == 1


def test_a_twin_records_the_outputs_that_its_original_does():
    import transformers

    def loss(output, batch):
        assert len(output.hidden_states) == 2 and len(output.router_logits) == 1
        return output.loss

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 8}
    config = transformers.MixtralConfig(**sizes, vocab_size=50, output_hidden_states=True, output_router_logits=True)
    model = transformers.MixtralForCausalLM(config)
    # A model that has run has the hooks that record.
    model(torch.ones(1, 4, dtype=torch.long))
    assert batchfit.find(model, seq_len=8, loss=loss, **ONCE).largest == 1


def test_a_factory_may_make_an_accelerator_inside_a_job(monkeypatch):
    def build():
        assert not {"RANK", "LOCAL_RANK", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"} & set(os.environ)
        import accelerate

        return accelerate.Accelerator().prepare(torch.nn.Linear(2, 2))

    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
        monkeypatch.setenv(name, "2" if "SIZE" in name else "1")
    assert batchfit.find(build, (-1, 2), distributed=False, **ONCE).largest == 1


@pytest.mark.parametrize(
    ("missing", "options"),
    [("torch.optim.Adafactor", {"optimizer": "adafactor"}), ("fsdp.fully_shard", {"gpus": 2, "sharding": "fsdp"})],
)
def test_an_old_torch_is_refused_for_what_it_lacks(missing, options):
    def build():
        from torch.distributed import fsdp

        exec(f"del {missing}", {"torch": sys.modules["torch"], "fsdp": fsdp})
        return torch.nn.Linear(2, 2)

    with pytest.raises(batchfit.UsageError, match=r"lacks .*; upgrade it to 2\.11 or later"):
        batchfit.find(build, (-1, 2), **options, **ONCE)


def test_an_intel_gpu_is_refused_and_not_passed_over(monkeypatch, tmp_path):
    with_sitecustomize(monkeypatch, tmp_path, "import torch\ntorch.xpu.is_available = lambda: True\n")
    with pytest.raises(batchfit.UsageError, match="xpu device"):
        batchfit.find(torch.nn.Linear(2, 2), (-1, 2), **ONCE)


def test_recurrent_and_sparse_weights_are_sent_too():
    model = torch.nn.LSTM(4, 4, batch_first=True)
    model.links = torch.nn.Parameter(torch.eye(3).to_sparse(), requires_grad=False)
    assert batchfit.find(model, (-1, 3, 4), mode="infer", **ONCE).largest == 1


def test_an_interruption_does_not_keep_tensors_from_being_put_back(monkeypatch, tmp_path):
    weight = torch.arange(100.0)
    troubles = [torch.OutOfMemoryError(), SystemExit()]

    def refill(entry):
        if troubles:
            raise troubles.pop(0)
        shelf.Shelf.refill(kept, entry)

    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(shelf.time, "sleep", interrupt)
    with pytest.raises(SystemExit), shelf.Shelf(tmp_path / "tensors") as kept:
        kept.put(weight.untyped_storage())
        kept.emptied, kept.refill = list(kept.entries.values()), refill
        weight.untyped_storage().resize_(0)
    assert weight.untyped_storage().nbytes() == 400 and weight.tolist() == list(range(100))
