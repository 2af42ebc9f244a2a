"""A worker with one of the faults below, on a made-up device that holds 1000 samples.

A fault takes the size and the steps of a trial, and returns the fields of its result.
"""

import json
import os
import select
import signal
import sys

from shared import (
    FAULT,
    FOLDER,
    OUT_OF_MEMORY,
    die_above_20,
    flood,
    hang,
    hang_with_ranks_above_20,
    note,
    start_ranks,
)

CAPACITY = 16 << 30
FULL = {"outcome": "out_of_memory", "message": "the gpu is full"}


def send(**message):
    print("@batchfit " + json.dumps(message))


def share(size):
    return 0.25 + 0.75 * size / 1000.5


def passed(peak_bytes):
    return {"outcome": "fits", "memory": [{"pool": "gpu", "peak_bytes": peak_bytes}]}


def using(used):
    return passed(int(CAPACITY * used)) if used <= 1 else FULL


def flat(size, steps):
    return using(0.5)


def hole(size, steps):
    return FULL if 800 <= size < 950 else using(share(size))


def flaky(size, steps):
    """Above 850, only the first process is lucky."""
    with open(os.path.join(FOLDER, "pids")) as pids:
        return FULL if size > 850 and len(pids.readlines()) > 1 else using(share(size))


STRANDED = []


def strands(size, steps):
    result = using(share(size) + sum(STRANDED))
    if result is FULL:
        STRANDED.append(0.3)
    return result


def creeps_quickly(size, steps):
    return using(share(size) + 0.02 * min(steps, 8))


def creeps_slowly(size, steps):
    return using(share(size) + 0.005 * steps)


def spills(size, steps):
    return passed(int(CAPACITY * share(size)))


def floats(size, steps):
    return passed(CAPACITY * share(size))


def nulls(size, steps):
    return {**using(share(size)), "memory": None, "message": None, "step_seconds": None}


def rank_runs_out(size, steps):
    if size > 20:
        start_ranks()
        print(f"[rank1]: {OUT_OF_MEMORY}", file=sys.stderr)
        hang()
    return using(0.5)


def killed(size, steps):
    die_above_20(size, signal.SIGKILL)
    return using(0.5)


def segfault(size, steps):
    die_above_20(size, signal.SIGSEGV)
    return using(0.5)


def hangs_with_ranks(size, steps):
    hang_with_ranks_above_20(size)
    return using(0.5)


def note_parent_peak():
    with open(f"/proc/{os.getppid()}/status") as status:
        note("parent_peak_kib", status.read().split("VmHWM:")[1].split()[0])


def measured_flood(text):
    note_parent_peak()
    flood(text, 32)
    note_parent_peak()
    return using(0.5)


def floods_lines(size, steps):
    return measured_flood(b"." * 255 + b"\n")


def floods_one_line(size, steps):
    return measured_flood(b".")


def floods_forever(size, steps):
    flood(b"error \xff memory ", 1 << 20)


def babbles(size, steps):
    for stream in [1, 2]:
        os.write(stream, b"replies follow @batchfit and a space\ncaf\xe9 \x00\xff\xf0\x9f")
    return using(share(size))


def babbles_and_dies(size, steps):
    babbles(size, steps)
    sys.exit(1)


def wrong_id(size, steps):
    return {**using(0.5), "id": 8}


def negative_peak(size, steps):
    return passed(-1)


def sends_a_repr(size, steps):
    print("@batchfit", using(0.5))
    hang()


def sends_words(size, steps):
    print("@batchfit it went well")
    hang()


def dies_in_mid_line(size, steps):
    os.write(1, b'@batchfit {"type": "res')
    os._exit(1)


def closes_stdout(size, steps):
    os.close(1)
    hang()


if FAULT == "loads_forever":
    hang()
if FAULT == "never_reads":
    # So many inputs that one request is more than a pipe holds.
    inputs = [{"name": f"x{index}", "dtype": "f32", "shape": ["batch_size"]} for index in range(1500)]
    send(type="ready", protocol=1, signature={"inputs": inputs})
    select.select([sys.stdin], [], [])
    note("request_waits", 1)
    hang()
if FAULT == "nulls":
    send(type="ready", protocol=1, memory=None, warnings=None, parameters=None)
else:
    capacity = float(CAPACITY) if FAULT == "floats" else CAPACITY
    send(type="ready", protocol=1, memory=[{"pool": "gpu", "capacity_bytes": capacity, "loaded_bytes": capacity // 4}])
for line in sys.stdin:
    trial = json.loads(line)
    send(**{"type": "result", "id": trial["id"], **globals()[FAULT](trial["size"], trial["steps"])})
