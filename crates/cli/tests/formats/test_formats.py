"""What the first release wrote and took, against today's command and schemas: `cargo xtask test formats`.

The files in `saved` are never rewritten. A new key must be optional in its schema, so that they still pass.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

HERE = Path(__file__).parent
SAVED, PROGRAMS, SCHEMAS = HERE / "saved", HERE.parent / "programs", HERE.parents[3] / "schemas"

# A saved answer's name starts with its command's, which is its schema's too.
COMMANDS = {
    "find": "find --shapes (-1,8) --effective-batch 512 --worker -- python worker.py 100",
    "find-nothing": "find --worker -- python worker.py 0",
    "estimate": "estimate gpt2 --gpu t4 --batch 64 --accumulation 2",
    "profile": "profile --seq-len 256 --target-len 64 --worker -- python by_length.py",
    "profile-nothing": "profile --seq-len 64 --worker -- python worker.py 0",
    "plan": "plan lengths.csv --profile profile.json",
    "plan-packed": "plan lengths.csv --columns source --max-tokens 200 --pack --seq-len 100 --too-long truncate",
    "plan-nothing": "plan lengths.csv --max-tokens 50",
    "resolve": "resolve sft.yaml --gpu t4 --effective-batch 64",
    "resolve-size": "resolve --batch-size auto --strategy probe --worker -- python worker.py 100",
}
LISTINGS = {"shapes": "shapes (-1,8) --size 2", "devices": "devices", "gpus": "estimate gpt2 --list-gpus"}


def prepare(folder):
    shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)
    shutil.copytree(SAVED, folder, dirs_exist_ok=True)
    (folder / "lengths.csv").write_text("source,target\n12,7\n200,40\n31,9\n")
    (folder / "sft.yaml").write_text("model_name_or_path: gpt2\nper_device_train_batch_size: auto\nmax_length: 256\n")


def run(command, folder):
    words = [sys.executable if word == "python" else word for word in shlex.split(command)]
    environment = {**os.environ, "BATCHFIT_CACHE_DIR": "cache"}
    ran = subprocess.run([os.environ["BATCHFIT_BINARY"], *words], cwd=folder, env=environment, capture_output=True)
    assert ran.returncode in (0, 1), ran.stderr
    return ran.stdout.decode()


@pytest.fixture
def answer(tmp_path):
    prepare(tmp_path)
    return lambda command: json.loads(run(f"--json {command}", tmp_path))


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def validate(value, name):
    jsonschema.validate(value, load(SCHEMAS / f"{name}.json"))


def typed_paths(value, path=""):
    """Every path, and every path with its type. What was null may become anything."""
    found = {path} if value is None else {path, (path, type(value).__name__)}
    if isinstance(value, dict):
        return found.union(*(typed_paths(inner, f"{path}.{key}") for key, inner in value.items()))
    if isinstance(value, list):
        return found.union(*(typed_paths(inner, f"{path}[]") for inner in value))
    return found


@pytest.mark.parametrize("name", COMMANDS)
def test_saved_and_new_answers_follow_the_schema_and_no_key_is_lost(name, answer):
    saved, new = load(SAVED / f"{name}.json"), answer(COMMANDS[name])
    for each in (saved, new):
        validate(each, name.split("-")[0])
        with pytest.raises(jsonschema.ValidationError):
            validate({**each, "schema": 2}, name.split("-")[0])
    assert typed_paths(saved) - typed_paths(new) == set()


@pytest.mark.parametrize("name", LISTINGS)
def test_a_listing_loses_no_key(name, answer):
    assert typed_paths(load(SAVED / f"{name}.json")) - typed_paths(answer(LISTINGS[name])) == set()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_opens_as_a_windows_shell_saves_it(encoding, answer, tmp_path):
    clean = answer(COMMANDS["plan"])
    (tmp_path / "profile.json").write_text((SAVED / "profile.json").read_text("utf-8"), encoding, newline="\r\n")
    assert answer(COMMANDS["plan"]) == clean


def test_a_worker_of_protocol_1_is_understood(answer, tmp_path):
    saved = load(SAVED / "protocol.json")
    for reply in (saved["ready"], saved["failed"], saved["memory"], *saved["results"]):
        validate(reply, "worker-reply")

    report = answer("find --tolerance 0 --worker -- python replay.py protocol.json requests.jsonl")
    assert (report["largest"], report["confirmed"], report["framework"]) == (20, True, "made-up 1.0")
    assert (report["limited_by"], report["inputs"][0]["shape"][1]) == ("memory", 128)
    requests = [json.loads(line) for line in (tmp_path / "requests.jsonl").read_text().splitlines()]
    assert requests
    for request in (saved["trial"], *requests):
        validate(request, "worker-request")
        assert typed_paths(saved["trial"]) <= typed_paths(request)


def flags_of(command, folder):
    return sorted(set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", run(f"{command} --help", folder), re.MULTILINE)))


@pytest.mark.parametrize(("command", "flags"), load(SAVED / "flags.json").items())
def test_no_flag_is_lost(command, flags, tmp_path):
    assert set(flags.split()) - set(flags_of(command, tmp_path)) == set()
