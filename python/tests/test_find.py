"""`find` and `estimate`, with real workers."""

import json
import os
import random
import signal
import subprocess
import sys
import threading

import pytest
import torch

import batchfit

MIB = 1 << 20


def test_a_real_limit_is_met_with_the_callers_own_parts_and_nothing_of_theirs_changes(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(1, 1))
    before, states, lines = model[0].weight.clone(), (torch.get_rng_state(), random.getstate()), []

    def loss(output, batch):
        assert output.dtype == torch.bfloat16 and batch[1].shape == (len(output),)
        return (output.float().expand(-1, 4 * MIB) * 2).sum()

    def optimizer(weights):
        (tmp_path / "signs/optimizer").touch()
        return torch.optim.SGD(weights, lr=0.1)

    report = batchfit.find(
        model,
        make_batch=lambda size: (torch.rand(size, 1), torch.zeros(size)),
        loss=loss,
        optimizer=optimizer,
        autocast=torch.bfloat16,
        memory="1GiB",
        tolerance="20%",
        confirm_steps=2,
        progress=lines.append,
        writable=tmp_path / "signs",
        report=tmp_path / "search.html",
    )
    assert report.confirmed and 1 < report.recommended <= report.largest < report.smallest_failed
    assert any("can't allocate memory" in (trial.message or "") for trial in report.trials)
    assert max(trial.peak_bytes or 0 for trial in report.trials) <= 1024 * MIB
    assert report.framework.startswith("pytorch") and json.loads(json.dumps(report.to_dict()))["schema"] == 1
    assert "recommended" in str(report) and any(line.startswith("confirm") for line in lines)
    assert (tmp_path / "signs/optimizer").exists()
    page = (tmp_path / "search.html").read_text(encoding="utf-8")
    assert "<svg" in page and report.framework in page and f">{report.recommended}<" in page
    assert torch.equal(before, model[0].weight) and model[0].weight.grad is None
    assert torch.equal(states[0], torch.get_rng_state()) and states[1] == random.getstate()


def test_ctrl_c_ends_the_search_and_its_worker(tmp_path):
    caller, pid_file = os.getpid(), tmp_path / "signs/pid"

    def hang():
        pid_file.write_text(str(os.getpid()))
        os.kill(caller, signal.SIGINT)
        threading.Event().wait()

    # A shell starts background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        batchfit.find(hang, (-1, 2), memory="2GiB", time_limit="2m", writable=pid_file.parent)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_the_command_searches_a_factory_in_a_file(tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef build():\n    return torch.nn.Linear(4, 4)\n")
    flags = "find --json --model net.py:build --shapes (-1,4) --mode infer --max 9 --no-confirm --memory 2GiB"
    ran = subprocess.run([sys.executable, "-m", "batchfit", *flags.split()], capture_output=True, text=True)
    assert json.loads(ran.stdout)["largest"] == 9, ran.stderr


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("gpt2", {"memory": "24"}, "with its unit"),
        ("gpt2", {"seqlen": 3}, "seq_len"),
        ("gpt2", {"shapes": (-1, 2), "make_batch": print}, "one of them"),
        ("gpt2", {"python": "no-such-python"}, "cannot start"),
        (7, {}, "no model"),
        (lambda lock=threading.Lock(): None, {}, "cannot be sent"),  # noqa: B008
    ],
)
def test_mistakes_are_named(model, options, words):
    with pytest.raises(batchfit.UsageError, match=words):
        batchfit.find(model, **options)


def test_a_report_is_written_as_html_and_a_bad_path_is_refused_before_any_trial(tmp_path):
    estimate = batchfit.estimate("gpt2", gpu="t4", report="estimate.html")
    page = (tmp_path / "estimate.html").read_text(encoding="utf-8")
    assert page.lower().startswith("<!doctype html>") and "<svg" in page and estimate.framework in page
    command = [sys.executable, "-c", "open('ran-{batch}', 'w')"]
    with pytest.raises(batchfit.UsageError, match="cannot write the report"):
        batchfit.find_command(command, memory="1GiB", max=2, report="missing/search.html")
    assert not list(tmp_path.glob("ran-*"))


def test_an_estimate_is_the_commands_and_imports_no_framework():
    script = (
        "import sys, json, batchfit; "
        "print(json.dumps(batchfit.estimate('gpt2', seq_len=512, lora_rank=8, gpu='t4').to_dict())); "
        "assert 'torch' not in sys.modules"
    )
    flags = "estimate gpt2 --json --seq-len 512 --lora-rank 8 --gpu t4".split()
    ours, commands = (
        subprocess.check_output([sys.executable, *args]) for args in (["-c", script], ["-m", "batchfit", *flags])
    )
    assert json.loads(ours) == json.loads(commands)
    assert batchfit.estimate({"model_type": "gpt2"}).parameters == 124_439_808
