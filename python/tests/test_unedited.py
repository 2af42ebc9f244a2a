"""Scripts that know nothing of batchfit: each gets a confirmed size, and its folder stays as it was."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import batchfit

SCRIPTS = Path(__file__).parent / "programs" / "unedited"
# A short search: these tests are about what surrounds a trial.
BRIEF = {"memory": "1200MiB", "tolerance": "50%", "max": 32, "start": 8, "progress": False}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, own_surroundings):
    shutil.copytree(SCRIPTS, tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")


def files():
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().rglob("*")}


def run(*args):
    subprocess.run([sys.executable, *args], check=True, capture_output=True)


def test_a_trainer_keeps_its_checkpoints_and_tells_of_its_steps():
    run("trainer.py", "--batch=2", "--steps=4")
    before = files()
    command = [sys.executable, "trainer.py", "--batch={batch}", "--steps=12"]
    report = batchfit.find_command(command, ok_steps=3, **BRIEF)
    assert report.confirmed and files() == before
    assert all(trial.batch_seen == trial.size and trial.step_seconds > 0 for trial in report.trials)


@pytest.mark.long
def test_a_finished_run_is_no_answer_until_its_folder_is_hidden():
    whole_epochs = ["--steps=-1", "--rows=8"]
    run("trainer.py", "--batch=2", *whole_epochs)
    command = [sys.executable, "trainer.py", "--batch={batch}", *whole_epochs]
    with pytest.raises(batchfit.WorkloadError, match="--empty"):
        batchfit.find_command(command, ok_steps=2, require=4, **{**BRIEF, "start": None})
    assert batchfit.find_command(command, ok_steps=2, require=4, empty=["out"], **{**BRIEF, "start": None}).confirmed


@pytest.mark.long
def test_hydra_finds_the_copy_of_its_config():
    run("configured.py")
    before = files()
    settings = {"config": "conf/config.yaml", "key": ["train.batch_size"], "ok_steps": 2}
    report = batchfit.find_command([sys.executable, "configured.py"], **settings, **BRIEF)
    assert report.confirmed and report.trials[-1].batch_seen == report.recommended and files() == before


@pytest.mark.long
def test_a_loop_with_loader_workers_is_searched_by_its_memory_alone():
    run("loop.py", "2", "2")
    before = files()
    report = batchfit.find_command([sys.executable, "loop.py", "{batch}", "6"], **BRIEF)
    assert report.confirmed and files() == before


def test_a_size_beyond_the_data_set_is_a_size_limit():
    script = """import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters())
for rows in torch.ones(9, 2).split({batch}):
    model(rows).sum().backward()
    optimizer.step()"""
    command = [sys.executable, "-c", script]
    report = batchfit.find_command(command, ok_steps=1, memory="1GiB", start=8, max=10, confirm=False, progress=False)
    assert (report.largest, report.limited_by) == (9, "size_limit")


def test_a_factory_is_kept_off_the_users_files():
    real = Path("weights").resolve()
    real.write_text("mine")
    factory = "import torch\ndef make():\n    open({!r}, 'w')\n    return torch.nn.Linear(2, 2)\n"
    settings = {"shapes": "(-1, 2)", "memory": "1GiB", "max": 1, "confirm": False, "progress": False}
    Path("model.py").write_text(factory.format("weights"))
    assert batchfit.find("model.py:make", **settings).largest == 1
    Path("model.py").write_text(factory.format(str(real)))
    with pytest.raises(batchfit.WorkloadError, match=f"write to {real} was refused"):
        batchfit.find("model.py:make", **settings)
    assert real.read_text() == "mine"


def test_a_late_error_keeps_the_trials_before_it():
    with pytest.raises(batchfit.WorkloadError) as caught:
        batchfit.find_command([sys.executable, "-c", "assert {batch} < 9"], memory="1GiB", progress=False)
    assert (caught.value.report.stopped, caught.value.report.largest) == ("failed", 4)
