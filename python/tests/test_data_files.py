"""Parquet as pandas and `datasets` write it, and chat messages beside transformers' own count."""

import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import datasets
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
import transformers
import trl

import batchfit

SOURCES, TARGETS = [12, 300, 7, 41], [5, 9, 30, 2]


def read(path, **options):
    """The lengths that a plan sees: with no room, it lists them all."""
    with pytest.warns(UserWarning):
        plan = batchfit.plan(path, max_tokens=2, too_long="truncate", **options)
    return [(long["source"], long["target"]) for long in plan.summary().too_long]


def write(columns, **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), "data.parquet", **options)
    return "data.parquet"


def ids(lengths):
    return [[3 + at % 40 for at in range(length)] for length in lengths]


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", None])
def test_pandas_frames_read_like_tables(compression):
    frame = pandas.DataFrame({"id": list("abcd"), "tgt_len": TARGETS, "src_len": SOURCES}, index=[7, 3, 9, 1])
    frame["date"] = pandas.Timestamp("2020-01-01")
    for kind in ("int64", "uint16", "float32", "Int32", "category", "str"):
        frame.astype({"src_len": kind}).to_parquet("data.parquet", compression=compression, row_group_size=3)
        assert read("data.parquet") == list(zip(SOURCES, TARGETS, strict=True)), kind


def test_a_tokenized_data_set_reads_as_it_does_in_memory():
    for labels, targets in [(ids(SOURCES), [None] * 4), (ids(TARGETS), TARGETS), ([1, 0, 1, 0], [None] * 4)]:
        masks = [[1] * length for length in SOURCES]
        columns = {"text": ["a b c"] * 4, "input_ids": ids(SOURCES), "attention_mask": masks, "labels": labels}
        datasets.Dataset.from_dict(columns).to_parquet("data.parquet", batch_size=3)
        assert read("data.parquet") == list(zip(SOURCES, targets, strict=True))


def test_parquet_comes_through_a_pipe_and_through_gzip():
    packed = gzip.compress(Path(write({"length": SOURCES}, data_page_version="2.0")).read_bytes())
    command = [sys.executable, "-m", "batchfit", "plan", "--base-batch", "1", "--json"]
    assert json.loads(subprocess.check_output(command, input=packed))["tokens"] == sum(SOURCES)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"length": [4] * 5000 + [None, 4]}, "row 5000: `length` is null"),
        ({"length": [None, None]}, "row 0: `length` is null"),
        ({"length": [4, float("nan")]}, "row 1: `length` has no length"),
        ({"length": [4, 4, -1]}, "row 2: .*`-1`"),
        ({"input_ids": [[1], [2, 3], []]}, "row 2: `input_ids` is an empty list"),
        ({"input_ids": [[1], None, [2]]}, "row 1: `input_ids` is null"),
        ({"input_ids": [[1], [2, None, 3]]}, "row 1: `input_ids` has a null"),
        ({"length": [[1, 2, 3]]}, "lists where one length belongs"),
        ({"length": [4], "pixels": [[0.5]]}, "`pixels` may belong"),
        ({"messages": [[{"role": "user", "content": "a"}]]}, "tokenizer"),
        ({"length": pyarrow.array([], pyarrow.int32())}, "no examples"),
    ],
)
def test_no_row_is_dropped(columns, words):
    with pytest.raises(batchfit.UsageError, match=words):
        batchfit.plan(write(columns, row_group_size=4500), base_batch=1)


def test_a_damaged_file_is_refused_or_keeps_every_row(capfd):
    whole = Path(write({"input_ids": ids(SOURCES * 5), "labels": ids(TARGETS * 5)}, row_group_size=8)).read_bytes()
    rng, errors = random.Random(0), []
    for _ in range(1500):
        at = rng.randrange(4, len(whole))
        Path("bad.parquet").write_bytes(whole[:at] + rng.choice([b"", rng.randbytes(2) + whole[at + 2 :]]))
        try:
            assert batchfit.plan("bad.parquet", base_batch=1).summary().examples == 20
        except batchfit.UsageError as error:
            errors.append(str(error))
    assert any("row 8: the file cannot be read" in error for error in errors)
    assert "panicked" not in capfd.readouterr().err


def saved_tokenizer(template):
    """Each byte is a token, so that every space of a template counts."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    model = tokenizers.Tokenizer(tokenizers.models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.add_special_tokens(["<s>", "</s>"])
    model.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=model, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = Path(trl.__file__).with_name("chat_templates").joinpath(f"{template}.jinja").read_text()
    tokenizer.save_pretrained("tokenizer")
    return tokenizer


def count(tokenizer, messages, **options):
    return len(tokenizer.apply_chat_template(messages, return_dict=True, **options)["input_ids"])


ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": " Wie spät ist's? <now>\n"}]
ANSWER = [{"role": "assistant", "content": "Noon."}]
CALL = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": {"name": "clock"}}]}
CALL["tool_calls"][0]["function"]["arguments"] = {"zone": "Köln"}
PARAMETERS = {"type": "object", "properties": {"zone": {"type": "string", "description": "<city>"}}}
TOOLS = [{"type": "function", "function": {"name": "clock", "description": "Tells it.", "parameters": PARAMETERS}}]


@pytest.mark.parametrize(
    "template", ["llama3_2", "qwen3", "qwen3_training", "qwen3_coder", "gemma3", "gptoss", "phi3", "glm4moe"]
)
def test_messages_have_the_length_that_transformers_gives_them(template):
    tokenizer = saved_tokenizer(template)
    rows = [{"messages": ASKED + ANSWER, "tools": None}, {"messages": ASKED[1:] + ANSWER, "tools": TOOLS}]
    rows += [{"messages": [*ASKED, CALL], "tools": TOOLS}]
    expected = [(count(tokenizer, row["messages"], tools=row["tools"]), None) for row in rows]
    Path("chat.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    datasets.Dataset.from_list(rows).to_parquet("chat.parquet")
    pandas.DataFrame(rows).to_parquet("frame.parquet")
    for path in ("chat.jsonl.gz", "chat.parquet", "frame.parquet"):
        assert read(path, tokenizer="tokenizer") == expected, path


def test_a_prompt_and_its_answers_are_one_conversation():
    tokenizer, longer = saved_tokenizer("qwen2_5"), [{"role": "assistant", "content": "It is noon."}]
    prompt = count(tokenizer, ASKED, add_generation_prompt=True)
    short, long = (count(tokenizer, ASKED + answer) - prompt for answer in (ANSWER, longer))
    share_gpt = [{"from": "human", "value": ASKED[1]["content"]}, {"from": "gpt", "value": "Noon."}]
    for columns, options, expected in [
        ({"prompt": [ASKED], "completion": [ANSWER]}, {}, (prompt, short)),
        ({"prompt": [ASKED], "chosen": [ANSWER], "rejected": [longer]}, {}, (2 * prompt, 2 * long)),
        ({"chosen": [ASKED + ANSWER], "rejected": [ASKED + longer]}, {}, (2 * (prompt + long), None)),
        ({"system": ["Be brief."], "turns": [share_gpt]}, {"columns": ["system+turns"]}, (prompt + short, None)),
        ({"prompt": ["ab"], "completion": ["c"]}, {}, (3, 2)),
    ]:
        command = [sys.executable, "-m", "batchfit", "plan", write(columns), "--tokenizer=tokenizer", "--max-tokens=1"]
        flags = [f"--columns={names}" for names in options.get("columns", [])]
        (listed,) = json.loads(subprocess.run([*command, *flags, "--json"], capture_output=True).stdout)["too_long"]
        assert (listed["source"], listed["target"]) == expected


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (None, "row 1: `messages` is null"),
        ([], "row 1: `messages` is an empty list"),
        ([{"role": "user", "content": None}], "row 1: a message lacks"),
        (ANSWER + ANSWER, "row 1: the chat template failed .*must alternate"),
    ],
)
def test_a_conversation_that_cannot_be_measured_names_its_row(second, words):
    saved_tokenizer("gemma3")
    with pytest.raises(batchfit.UsageError, match=words):
        batchfit.plan(write({"messages": [ASKED, second]}), tokenizer="tokenizer", base_batch=1)
