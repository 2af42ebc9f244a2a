"""PyTorch's GPU branches, on the simulated card of crates/cli/tests/gpu/card."""

import json
import pathlib
import subprocess
import sys

import pytest

PROGRAMS = pathlib.Path(__file__).parent / "programs"


def on_card(*case):
    printed = subprocess.check_output([sys.executable, PROGRAMS / "on_card.py", *case], text=True, timeout=600)
    return json.loads(printed.splitlines()[-1].removeprefix("@batchfit "))


def batchfit(words):
    return subprocess.run([sys.executable, "-m", "batchfit", *words.split()], capture_output=True, text=True)


@pytest.mark.long
def test_the_selftest_passes(cards):
    cards(4000)
    ran = batchfit("selftest --json")
    checks = {check["name"]: check["outcome"] for check in json.loads(ran.stdout)["checks"]}
    assert ran.returncode == 0, ran.stdout
    assert checks["pytorch: estimate"] == checks["pytorch: guard"] == checks["command: budget"] == "passed"


def test_a_model_that_the_caller_holds_on_the_card_is_counted_once_and_comes_back(cards):
    cards(1000)
    found = on_card("held")
    # Two contexts of about 100 and 135 MiB, and the weights, leave 160 MiB.
    assert 8 <= found["largest"] <= 10 and found["intact"] and 600 <= found["reserved"] <= 604


@pytest.mark.long
def test_a_trainer_under_data_parallel_holds_every_cards_outputs_on_the_first(cards):
    cards(1000, 1000)
    found = on_card("trainer")
    # The loss holds three or four copies on each card, and the first gathers two more.
    assert 5 <= found["logits"] <= 7 and found["device"] == "cuda:0" and found["is_set"]


def test_the_forecast_leads_to_a_cards_limit_in_few_trials(cards):
    cards(1000)
    trials = on_card("forecast")
    sizes = [size for purpose, size, *_ in trials if purpose == "search"]
    # The weights and the context leave room for about 52 samples.
    assert len(sizes) <= 5 and 45 <= sizes[1] <= 55, trials
    purpose, _, outcome, _ = trials[-1]
    assert (purpose, outcome) == ("confirm", "fits"), trials
    assert next(steps for purpose, *_, steps in trials if purpose == "confirm") in (3, 4), trials


def test_it_comes_back_after_an_error_too(cards):
    cards(1000)
    assert on_card("held_and_failing") is True


def test_a_card_for_one_process_names_the_remedy(cards):
    cards(1000, has=["exclusive"])
    assert "search before your program first uses the GPU" in on_card("exclusive")


def test_a_model_with_a_device_map_is_on_the_gpus(cards):
    cards(1000, 1000)
    alone, spread = on_card("mapped")
    assert set(alone) == {"cuda:1", "host"} and alone["cuda:1"] > 96 + 16
    assert spread["cuda:0"] < 200 and spread["cuda:1"] > 96 + 200


def test_a_context_that_grows_costs_no_worker(cards):
    cards(2000)
    found = on_card("growing")
    # The failure on which the answer rests is run once more in a fresh one.
    assert found["workers"] <= 2 and 14 <= found["largest"] <= 15


def test_unified_memory_is_one_budget(cards):
    cards(100_000, has=["unified"])
    found = on_card("limited", "1500MiB")
    # A simulated tensor is on the host as well, and so counts twice. What is loaded varies a little between workers.
    assert set(found["pools"]) == {"host"}
    assert 0.8 < found["largest"] * 32 / (1500 - found["pools"]["host"]) <= 1.05


def test_without_nvidias_driver_the_context_still_counts(cards):
    cards(2000, has=["rocm"])
    assert 14 <= on_card("limited", "404MiB")["largest"] <= 15


def test_what_spills_to_the_host_is_over_the_cards_size(cards):
    cards(1000)
    (peak,) = on_card("spilled")["memory"]
    assert peak["peak_bytes"] >= 300 << 20 > peak["capacity_bytes"]


def test_a_torch_that_misses_the_card_does_not_measure_the_cpu(cards):
    cards(1000, torch_reaches=False)
    ran = batchfit("find --backend pytorch --model tiny-gpt2 --memory 2GiB")
    assert ran.returncode == 2 and "does not reach this machine's Stand-in" in ran.stderr


def test_an_unedited_script_tells_its_allocators_peak(cards, tmp_path):
    cards(600)
    (tmp_path / "train.py").write_text(
        "import sys, torch\n"
        "model = torch.nn.Linear(1, 1 << 20, bias=False).cuda()\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "while True:\n"
        "    model(torch.ones(int(sys.argv[1]), 1, device='cuda')).sum().backward()\n"
        "    optimizer.step()\n"
    )
    flags = "--json --host-memory 3GiB --ok-steps 2 --start 50 --max-trials 1 --no-confirm"
    report = json.loads(batchfit(f"find {flags} -- {sys.executable} train.py {{batch}}").stdout)
    peaks = {peak["pool"]: peak["peak_bytes"] >> 20 for peak in report["trials"][0]["memory"]}
    assert 200 + 128 < peaks["rank 0 cuda:0"] < 400 and abs(peaks["rank 0 cuda:0"] - peaks["cuda:0"]) < 5
