"""Two gloo ranks on loopback, under different budgets."""

import json
import pathlib
import socket
import subprocess
import sys

import pytest
import torch

import batchfit

PROGRAMS = pathlib.Path(__file__).parent / "programs"


def torchrun(program):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    return [sys.executable, "-m", "torch.distributed.run", *flags, PROGRAMS / program]


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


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
