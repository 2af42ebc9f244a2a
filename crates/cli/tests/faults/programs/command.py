"""A training script with one of the faults below. Most hold up to 20 samples."""

import os
import signal
import sys
import threading
import time

from shared import FAULT, OUT_OF_MEMORY, die_above_20, flood, hang, hang_with_ranks_above_20, note, start_ranks

SIZE = int(os.environ["BATCHFIT_SIZE"])
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    work()\n'
HANDLED_ERROR = TRACEBACK + "KeyError: 'metrics'"
SKIPPED = "WARNING: ran out of memory, skipping batch"


def run_out_above_20():
    if SIZE > 20:
        sys.exit(OUT_OF_MEMORY)


def ignores_size():
    # Long enough for every trial to be measured alike.
    time.sleep(0.1)


def loads_for_long():
    hang()


def asserts_a_multiple():
    assert SIZE % 8 == 0
    run_out_above_20()


def reads_past_its_tensor():
    if SIZE > 20:
        sys.exit("RuntimeError: CUDA error: an illegal memory access was encountered")


def evaluates():
    run_out_above_20()
    print("step 3")
    time.sleep(2)
    if SIZE > 15:
        sys.exit(OUT_OF_MEMORY)


def warns_of_a_limit():
    print("slurmstepd: error: Exceeded step memory limit at some point.")
    time.sleep(0.5)
    run_out_above_20()


def crashes_beside_a_thread():
    threading.Thread(target=hang).start()
    raise ValueError("Expected input batch_size to match target batch_size")


def ticks():
    """Takes two seconds of its own time, and then runs out."""
    for tick in range(100):
        note("ticks", tick)
        time.sleep(0.02)
    run_out_above_20()


def batch_norm():
    if SIZE == 1:
        raise ValueError("Expected more than 1 value per channel when training, got input size torch.Size([1, 64])")
    run_out_above_20()


def kernel_limit():
    if SIZE >= 65536:
        raise RuntimeError("CUDA error: invalid configuration argument")


def skips():
    print(SKIPPED if SIZE > 20 else "If you run out of memory, lower the batch size")


def skips_then_handles_an_error():
    skips()
    print(HANDLED_ERROR)


def handles_an_error_then_skips():
    print(HANDLED_ERROR)
    if SIZE > 20:
        print(TRACEBACK + OUT_OF_MEMORY)


def rank_runs_out():
    start_ranks()
    if SIZE > 20:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(f"[rank1]: {OUT_OF_MEMORY}", file=sys.stderr)
        hang()


def trains_on():
    print("step 1\nstep 2")
    run_out_above_20()
    print("step 3")
    hang()


def runs_out_in_mid_line():
    sys.stdout.write("loaded\n" + (OUT_OF_MEMORY if SIZE > 20 else ""))
    hang()


def skips_and_trains_on():
    skips_then_handles_an_error()
    print("loaded")
    hang()


def exits_well_on_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    hang()


def killed():
    die_above_20(SIZE, signal.SIGKILL)


def segfault():
    die_above_20(SIZE, signal.SIGSEGV)


def hangs_with_ranks():
    hang_with_ranks_above_20(SIZE)


def starts_ranks_behind_its_back():
    os.kill(os.getppid(), signal.SIGSTOP)
    start_ranks()
    hang()


def floods_forever():
    flood(b"step 1: error rate 0.5, no memory problems\n", 1 << 20)


globals()[FAULT]()
