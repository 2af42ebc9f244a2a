"""Faults that workers and commands have in common. Both are started as `PROGRAM FOLDER FAULT`."""

import os
import resource
import signal
import sys
import time

FOLDER, FAULT = sys.argv[1:]
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def note(name, number):
    with open(os.path.join(FOLDER, name), "a") as file:
        file.write(f"{number}\n")


def hang():
    time.sleep(600)
    os._exit(1)


def start_ranks():
    """Returns once three ranks hang in sessions of their own: a plain one, an orphan, and one deaf to SIGTERM."""
    for kind in ["plain", "orphan", "deaf"]:
        started, tell_started = os.pipe()
        if os.fork() == 0:
            os.setsid()
            if kind == "orphan" and os.fork() != 0:
                os._exit(0)
            if kind == "deaf":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note("pids", os.getpid())
            note("ranks", os.getpid())
            os.write(tell_started, b".")
            hang()
        os.read(started, 1)


def die_above_20(size, signal_number):
    if size > 20:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal_number)


def hang_with_ranks_above_20(size):
    if size > 20:
        start_ranks()
        hang()


def flood(text, mebibytes):
    block = text * ((1 << 20) // len(text))
    for _ in range(mebibytes):
        for stream in [sys.stdout, sys.stderr]:
            stream.buffer.write(block)
            stream.flush()


note("pids", os.getpid())
