"""What takes memory in PyTorch is in the trials, or refused."""

import itertools
import random
import subprocess
import sys
import types

import peft
import pytest
import torch
import transformers

import batchfit
from batchfit._integrations.examples import read_examples
from batchfit._integrations.loaders import Source

QUICK = {"memory": "2GiB", "confirm": False, "headroom": 0, "progress": False}


def tiny(**fields):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**{**sizes, "vocab_size": 50, **fields}))


def pad(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids}


def hardest(dataset, collate, size):
    examples = read_examples(dataset, collate, "")
    return collate([examples.row(index, size) for index in range(size)])


def test_the_hardest_batch_has_a_row_to_pad():
    batch = hardest([{"input_ids": [1] * length} for length in (3, 9, 7, 2)], pad, 4)
    assert batch["attention_mask"].sum(1).tolist() == [9, 7, 9, 9]


def test_a_collator_that_joins_its_rows_gets_only_the_longest():
    data = [{"label": 0, "input_ids": [1] * length} for length in (3, 9, 7)]
    assert len(hardest(data, lambda rows: torch.tensor(sum((row["input_ids"] for row in rows), [])), 4)) == 36


def test_each_axis_is_padded_to_its_own_longest():
    images = [torch.zeros(shape) for shape in ((4, 13), (13, 4), (8, 8))]
    assert {image.shape for image in hardest(images, list, 3)} == {(4, 13), (13, 4), (8, 8)}


def test_a_batch_may_be_any_object_that_holds_tensors():
    def collate(texts):
        return types.SimpleNamespace(ids=torch.zeros(len(texts), max(map(len, texts))))

    assert hardest(["a", "a" * 500], collate, 4).ids.shape == (4, 500)
    with pytest.raises(batchfit.UsageError, match="no tensor"):
        hardest(["a"], lambda texts: object(), 1)


@pytest.mark.long
def test_what_else_the_arguments_ask_for_is_run_or_refused():
    args = transformers.TrainingArguments("out", label_smoothing_factor=0.1)
    report = batchfit.fit_training_arguments(args, tiny(), seq_len=8, lora_rank=2, optimizer="sgd", **QUICK)
    assert (args.per_device_train_batch_size, args.per_device_eval_batch_size, report.run["lora_rank"]) == (8, 1024, 2)
    args.beta = 0.1
    with pytest.raises(batchfit.UsageError, match="second model.*fit_trainer"):
        batchfit.fit_training_arguments(args, tiny(), seq_len=8, **QUICK)


def test_columns_that_the_collator_joins_are_measured_joined():
    data = [
        {"prompt": [1] * prompt, "reply": [1] * reply, "other": [1] * other}
        for prompt, reply, other in [(9, 1, 9), (1, 9, 1), (6, 6, 1)]
    ]
    batch = hardest(data, lambda rows: pad([{"input_ids": row["prompt"] + row["reply"]} for row in rows]), 1)
    assert batch["input_ids"].shape == (1, 12)


def test_rows_that_are_padded_already_are_as_long_as_their_masks():
    def trim(rows):
        return pad([{"input_ids": row["input_ids"][: sum(row["attention_mask"])]} for row in rows])

    data = [{"input_ids": [1] * 32, "attention_mask": [1] * length + [0] * (32 - length)} for length in (3, 20, 5)]
    assert hardest(data, trim, 1)["input_ids"].shape == (1, 20)
    assert hardest([0, 1, 2], lambda indices: trim([data[index] for index in indices]), 1)["labels"].shape == (1, 20)


def test_a_confirmation_has_ordinary_batches_between_the_hardest():
    data = [{"input_ids": [1] * (60 if row == 500 else 2 + row % 20)} for row in range(1000)]
    source = Source([read_examples(data, pad, "")], pad, varies=True)
    lengths = [batch["labels"].shape[1] for batch in source.loader(3, 8)]
    assert lengths[1::2] == [60] * 4 and len(set(lengths[::2])) > 1


def test_a_conversation_is_as_long_as_all_of_its_messages():
    def chat(*lengths):
        return {"prompt": [{"role": "user", "content": "a" * length} for length in lengths], "answer": "b"}

    assert hardest([chat(9, 1, 1), chat(1, 9, 1), chat(6, 6, 6)], list, 2)[0] == chat(6, 6, 6)


def test_reading_the_data_leaves_its_own_random_state_and_uses_up_no_stream():
    class Augmented:
        def __init__(self):
            self.steps = [types.SimpleNamespace(dice=random.Random(1))]

        def __len__(self):
            return 3

        def __getitem__(self, index):
            return torch.full((2,), self.steps[0].dice.random())

    data = Augmented()
    hardest(data, list, 1)
    assert data[0][0] == Augmented()[0][0]
    dice = random.Random(2)
    data.steps[0].dice = types.SimpleNamespace(random=lambda: dice.random())
    hardest(data, list, 1)
    assert dice.random() == random.Random(2).random()

    class Once(torch.utils.data.IterableDataset):
        def __init__(self):
            self.rows = iter([torch.zeros(1)])

        def __iter__(self):
            return self.rows

    with pytest.raises(batchfit.UsageError, match="only once"):
        hardest(Once(), list, 1)
    stream = (torch.zeros(1) for _ in range(3))
    with pytest.raises(batchfit.UsageError, match="only once"):
        hardest(stream, list, 1)
    assert len(list(stream)) == 3


def test_text_is_as_long_as_the_collator_makes_it():
    def tokenize(rows):
        return pad([{"input_ids": [1] * len(row["text"].split())} for row in rows])

    data = [{"text": "incomprehensibilities"}, {"text": "a b c d"}, {"text": "one two"}]
    assert hardest(data, tokenize, 1)["input_ids"].shape == (1, 4)


def test_a_stream_is_read_to_its_end_or_refused():
    class Stream(torch.utils.data.IterableDataset):
        def __init__(self, count):
            self.count = count

        def __iter__(self):
            for row in itertools.islice(itertools.count(), self.count):
                yield {"input_ids": [1] * (9 if row == 20_000 else 2)}

    assert hardest(Stream(20_001), pad, 1)["input_ids"].shape == (1, 9)
    with pytest.raises(batchfit.UsageError, match="its longest is not known"):
        hardest(Stream(None), pad, 1)


def test_with_no_data_and_no_length_there_is_no_size():
    args = transformers.TrainingArguments("out", per_device_train_batch_size=3)
    with pytest.raises(batchfit.UsageError, match="seq_len"):
        batchfit.fit_training_arguments(args, tiny(), **QUICK)
    assert args.per_device_train_batch_size == 3


@pytest.mark.parametrize("unpadded", [False, True])
def test_attention_gets_a_mask_unless_the_rows_are_full(unpadded):
    def check(layer, args, kwargs):
        assert (kwargs["attention_mask"] is None) == unpadded

    model = tiny()
    model.model.layers[0].self_attn.register_forward_pre_hook(check, with_kwargs=True)
    shapes = {"input_ids": "(-1, 8)"}
    assert batchfit.find(model, shapes, unpadded=unpadded, min=2, max=2, **QUICK).largest == 2


def test_a_module_is_estimated_as_it_is_and_not_as_its_config_says():
    model = tiny(dtype="bfloat16", attn_implementation="eager").float()
    run = batchfit.estimate(model).run
    assert (run["precision"], run["attention"]) == ("fp32", "eager")
    assert batchfit.resolve("auto", model, seq_len=64, gpu="t4", progress=False).run["precision"] == "fp32"
    assert batchfit.estimate(model, precision="bf16").precision == batchfit.estimate(model.config).precision == "bf16"

    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj"]))
    assert batchfit.estimate(adapted).trainable_parameters == adapted.get_nb_trainable_parameters()[0]
    uneven = peft.get_peft_model(tiny(), peft.LoraConfig(rank_pattern={"q_proj": 64}))
    traced = batchfit.estimate(uneven, host_memory="4GiB")
    assert (traced.method, traced.trainable_parameters) == ("trace", uneven.get_nb_trainable_parameters()[0])


@pytest.mark.parametrize(
    "settings",
    [
        {"use_dora": True},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": r".*\.\d{1,2}\.mlp\.(?!up).*_proj"},
    ],
)
def test_an_estimate_trains_what_peft_does(settings):
    adapted = peft.get_peft_model(tiny(), peft.LoraConfig(r=4, **settings))
    assert batchfit.estimate(adapted).trainable_parameters == adapted.get_nb_trainable_parameters()[0]


def test_a_trial_has_the_adapters_and_the_checkpointing_that_are_asked_for():
    def check(layer, args, kwargs):
        block = layer.layers[1]
        assert layer.layers[0].gradient_checkpointing and not block.gradient_checkpointing
        assert block.mlp.up_proj.lora_magnitude_vector and not hasattr(block.self_attn.q_proj, "lora_A")
        assert hasattr(layer.embed_tokens, "modules_to_save")

    def has_no_logits(head, args, output):
        assert output.numel() == 1

    model = tiny(num_hidden_layers=2)
    model.lm_head.register_forward_hook(has_no_logits)
    model.model.register_forward_pre_hook(check, with_kwargs=True)
    adapters = {"lora_rank": 2, "lora_targets": [".*mlp.*_proj"], "dora": True, "modules_to_save": ["embed_tokens"]}
    step = {"seq_len": 8, "checkpoint_every": 2, "fused_loss": True}
    assert batchfit.find(model, max=1, **step, **adapters, **QUICK).largest == 1
    with pytest.raises(batchfit.UsageError, match="master.weights"):
        batchfit.find(model, master_weights=True, **QUICK)


def test_a_trace_of_evaluation_is_not_trained():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()).eval()
    torch.jit.trace(model, torch.ones(2, 4)).save("traced.pt")
    torch.jit.script(model).save("scripted.pt")
    with pytest.raises(batchfit.UsageError, match="model.train"):
        batchfit.find("traced.pt", (-1, 4), min=2, max=2, **QUICK)
    assert batchfit.find("scripted.pt", (-1, 4), min=2, max=2, **QUICK).largest == 2


def test_a_script_holds_its_gradients_when_the_size_is_for_accumulating(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, weakref, torch\n"
        "model = torch.nn.Linear(4, 4)\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "while True:\n"
        "    model(torch.ones(int(sys.argv[1]), 4)).sum().backward()\n"
        "    gradient = weakref.ref(model.weight.grad)\n"
        "    optimizer.step()\n"
        "    optimizer.zero_grad()\n"
        "    assert gradient() is not None\n"
    )
    options = {**QUICK, "ok_steps": 2, "effective_batch": 4, "start": 4}
    assert batchfit.find_command([sys.executable, "train.py", "{batch}"], **options).largest == 4


@pytest.mark.long
def test_a_check_measures_the_run_that_was_estimated():
    options = {"seq_len": 64, "gpus": 2, "memory": "1100MiB"}
    checked = batchfit.estimate("tiny-gpt2", check=True, **options)
    assert checked.check["run"] == checked.run and checked.check["confirmed"]


def test_a_static_size_holds_on_the_cpu(tmp_path):
    config = {"model_type": "gpt2", "n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 2000}
    size = batchfit.resolve("auto", config, seq_len=128, device="cpu", memory="1500MiB", progress=False).batch_size
    training = f"""
import torch, transformers
model = transformers.GPT2LMHeadModel(transformers.AutoConfig.for_model(**{config}))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(8):
    ids = torch.randint(2000, ({size}, 128))
    model(ids, attention_mask=(ids > 9).long(), labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    peak_kib = int(subprocess.run([sys.executable, "-c", training], capture_output=True, check=True).stdout)
    assert size > 4 and peak_kib < 1500 * 1024
