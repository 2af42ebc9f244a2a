"""Today's answers, and what release 0.1.0 stored, against the schemas: `cargo xtask test formats`.

The files in `saved` are never rewritten. A new key must be optional in its schema, so that they still pass.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

BINARY = os.environ["BATCHFIT_BINARY"]
HERE = Path(__file__).parent
SAVED, PROGRAMS, SCHEMAS = HERE / "saved", HERE.parent / "programs", HERE.parents[3] / "schemas"

# Each name starts with that of its schema.
COMMANDS = {
    "find": "find --shapes (-1,8) --effective-batch 512 --worker -- python worker.py 100",
    "find-nothing": "find --worker -- python worker.py 0",
    "estimate": "estimate gpt2 --gpu t4 --batch 64 --accumulation 2",
    "profile": "profile --seq-len 256 --target-len 64 --worker -- python by_length.py",
    "profile-nothing": "profile --seq-len 64 --worker -- python worker.py 0",
    "plan": "plan lengths.csv --profile profile.json",
    "plan-packed": "plan lengths.csv --columns source --max-tokens 200 --pack --seq-len 100 --too-long truncate",
    "plan-steps": "plan lengths.csv --max-tokens 400 --effective-batch 2",
    "plan-nothing": "plan lengths.csv --max-tokens 50",
    "selftest": "selftest --worker -- python worker.py 1000",
    "resolve": "resolve sft.yaml --gpu t4 --effective-batch 64",
    "tune": "tune sft.yaml --gpu t4 --effective-batch 64",
    "tune-nothing": "tune mistral-7b --gpu t4 --keep attention,optimizer",
    "resolve-size": "resolve --batch-size auto --strategy probe --worker -- python worker.py 100",
}


@pytest.fixture
def answer(tmp_path):
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "lengths.csv").write_text("source,target\n12,7\n200,40\n31,9\n")
    (tmp_path / "sft.yaml").write_text("model_name_or_path: gpt2\nper_device_train_batch_size: auto\nmax_length: 256\n")
    environment = {**os.environ, "BATCHFIT_CACHE_DIR": "cache"}

    def run(command):
        words = [sys.executable if word == "python" else word for word in shlex.split(f"--json {command}")]
        ran = subprocess.run([BINARY, *words], cwd=tmp_path, env=environment, capture_output=True)
        assert ran.returncode in (0, 1), ran.stderr
        return json.loads(ran.stdout)

    return run


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def validate(value, name):
    jsonschema.validate(value, load(SCHEMAS / f"{name}.json"))


@pytest.mark.parametrize("name", COMMANDS)
def test_an_answer_follows_its_schema_and_carries_its_version(name, answer):
    value, schema = answer(COMMANDS[name]), name.split("-")[0]
    validate(value, schema)
    with pytest.raises(jsonschema.ValidationError):
        validate({**value, "schema": 2}, schema)


@pytest.mark.parametrize("name", ["find", "estimate", "profile", "plan"])
def test_what_a_user_stored_still_follows_its_schema(name):
    validate(load(SAVED / f"{name}.json"), name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_opens_as_a_windows_shell_saves_it(encoding, answer, tmp_path):
    clean = answer(COMMANDS["plan"])
    (tmp_path / "profile.json").write_text((SAVED / "profile.json").read_text("utf-8"), encoding, newline="\r\n")
    assert answer(COMMANDS["plan"]) == clean


def test_a_worker_of_protocol_1_is_understood(answer, tmp_path):
    saved = load(SAVED / "protocol.json")
    for reply in (saved["ready"], saved["failed"], saved["memory"], *saved["results"]):
        validate(reply, "worker-reply")

    (tmp_path / "recorded").mkdir()
    worker = "python replay.py protocol.json recorded/requests.jsonl"
    report = answer(f"find --tolerance 0 --writable recorded --worker -- {worker}")
    assert (report["largest"], report["confirmed"], report["framework"]) == (20, True, "made-up 1.0")
    assert (report["limited_by"], report["inputs"][0]["shape"][1]) == ("memory", 128)
    requests = [json.loads(line) for line in (tmp_path / "recorded/requests.jsonl").read_text().splitlines()]
    assert requests
    for request in (saved["trial"], *requests):
        validate(request, "worker-request")
        assert saved["trial"].keys() <= request.keys()
