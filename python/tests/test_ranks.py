"""Two gloo ranks on loopback, under different budgets."""

import json
import os
import pathlib
import shutil
import socket
import subprocess
import sys

import pytest
import torch

import batchfit
from batchfit._bridge.machine import Machine
from batchfit._bridge.ranks import agreed
from batchfit._bridge.seat import Seat, on_own_share, within_share

PROGRAMS = pathlib.Path(__file__).parent / "programs"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(program):
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}".split()
    return [sys.executable, "-m", "torch.distributed.run", *flags, PROGRAMS / program]


def launch(launcher, monkeypatch):
    """The command that starts two ranks of each_rank.py."""
    program = PROGRAMS / "each_rank.py"
    if launcher == "torchrun":
        return [*torchrun(program), "RANK"]
    if launcher == "spawn":
        return [sys.executable, program, "spawn"]
    if launcher == "accelerate":
        flags = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {free_port()}"
        return [sys.executable, "-m", "accelerate.commands.launch", *flags.split(), program, "RANK"]
    if launcher == "srun" and "SLURM_CONF" not in os.environ:
        pytest.skip("`cargo xtask test slurm` starts a cluster for it")
    if not shutil.which(launcher):
        pytest.skip(f"{launcher} is not installed")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    return [launcher, "-n", "2", sys.executable, program, "SLURM_PROCID" if launcher == "srun" else "PMI_RANK"]


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.mark.long
def test_the_tightest_rank_of_a_launch_fails_a_trial_and_guides_the_search():
    command = [*torchrun("launched.py"), "{batch}"]
    report = batchfit.find_command(command, memory="4GiB", start=100, factor_down=10, max_trials=3, confirm=False)
    failed, first, guided = report.trials
    assert failed.outcome == "out_of_memory" and "can't allocate memory" in failed.message
    rooms = {pool["pool"]: pool["capacity_bytes"] for pool in report.memory}
    assert rooms["rank 0 host"] > rooms["rank 1 host"]
    assert first.peak_share == pytest.approx(first.peak_bytes / rooms["rank 1 host"])
    assert guided.outcome == "fits" and guided.size > first.size


def test_ranks_of_a_running_job_agree_on_the_tightest_size(tmp_path):
    subprocess.run(torchrun("in_job.py"), check=True, timeout=300)
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    assert first == second and [page.name for page in tmp_path.glob("*.html")] == ["rank0.html"]
    assert first["early"] == [11, 2] and first["largest"] >= 2 and first["capacity"] == 1000 << 20


def test_one_rank_holds_buckets_under_ddp_and_shards_under_fsdp():
    def peak(sharding):
        options = {"gpus": 8, "sharding": sharding, "max": 1, "confirm": False, "memory": "3GiB"}
        report = batchfit.find(
            lambda: torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(16))), (-1, 1024), **options
        )
        return report.trials[0].peak_bytes

    weights = 16 * 4 << 20
    # Weights, gradients, two moments and buckets, against an eighth of the first four.
    assert peak("ddp") - peak("fsdp") > 3 * weights


@pytest.mark.parametrize(
    "launcher",
    ["torchrun", *(pytest.param(it, marks=pytest.mark.long) for it in ("accelerate", "spawn")), "mpirun.mpich", "srun"],
)
def test_each_rank_searches_its_own_card_and_both_get_the_smaller_ones_size(launcher, cards, monkeypatch, tmp_path):
    command = launch(launcher, monkeypatch)
    driver = cards(600, 350)
    subprocess.run(command, check=True, timeout=600)
    assert [(driver / f"device{rank}").read_text() for rank in range(2)] == ["0", "1"]
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    # 16 MiB a sample, beside a context of about 135 MiB and 16 MiB of weights.
    assert first == second and 10 <= first <= 12


def test_a_roomy_rank_that_recommends_less_does_not_raise_the_largest_size():
    roomy = {"fields": {"recommended": 4, "largest": 27, "smallest_failed": 28}, "summary": "roomy"}
    tight = {"fields": {"recommended": 9, "largest": 11, "smallest_failed": 12}, "summary": "tight"}
    assert agreed([roomy, tight])["fields"] == {"recommended": 4, "largest": 11, "smallest_failed": 12}
    assert agreed([tight, tight]) == tight


@pytest.mark.long
def test_fsdp_under_torchrun_is_searched_unedited():
    command = [*torchrun("sharded.py"), "{batch}"]
    options = {"ok_steps": 2, "start": 2048, "factor_down": 64, "max_trials": 2, "confirm": False}
    failed, passed = batchfit.find_command(command, memory="2GiB", **options).trials
    assert (failed.outcome, passed.outcome, passed.size) == ("out_of_memory", "fits", 32)


def test_tasks_that_cannot_meet_are_refused_or_take_their_share(monkeypatch):
    told = {"PROCID": "5", "STEP_NUM_TASKS": "11", "LOCALID": "1", "STEP_TASKS_PER_NODE": "4(x2),3"}
    for name, value in told.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert Seat.from_launcher() == Seat(5, 11, 1, 4)
    assert on_own_share({})["host_memory"] == pytest.approx(Machine.read().host_budget / 4, rel=0.3)
    with pytest.raises(batchfit.UsageError, match="one of 11 tasks"):
        batchfit.find(torch.nn.Linear(2, 2), (-1, 2))


def test_ranks_on_one_card_share_it():
    machine = Machine(8000, {"cuda:0": {"free_bytes": 3000, "unified": False}})
    shared = within_share({"device": "cuda:0"}, machine, on_this_host=4, on_this_gpu=2)
    assert (shared["memory"], shared["host_memory"]) == (1500, 2000)


def test_srun_as_a_command_waits_out_the_queue_and_leaves_no_job(tmp_path):
    if "SLURM_CONF" not in os.environ:
        pytest.skip("`cargo xtask test slurm` starts a cluster for it")
    script = "import time\nif {batch} > 5: raise MemoryError\ntime.sleep(600)"
    command = ["srun", "-n", "2", sys.executable, "-c", script]
    subprocess.run(["sbatch", "--exclusive", "--output", os.devnull, "--wrap", "sleep 8"], check=True)
    report = batchfit.find_command(command, ok_after="3s", start=8, tolerance=0, confirm=False, unguarded=True)
    assert report.largest == 5
    assert subprocess.check_output(["squeue", "--noheader", "--states", "RUNNING,PENDING"]) == b""
