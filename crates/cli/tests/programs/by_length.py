"""A made-up 16 GiB device whose memory depends on the inputs' lengths. It speaks the worker protocol."""

import json
import sys

CAPACITY = 16 << 30


def send(**message):
    print("@batchfit " + json.dumps(message), flush=True)


send(type="ready", protocol=1, device="gpu", memory=[{"pool": "gpu", "capacity_bytes": CAPACITY}])
for line in sys.stdin:
    trial = json.loads(line)
    source, target = [*(tensor["shape"][1] for tensor in trial["inputs"]), 0][:2]
    peak = (4 << 30) + trial["size"] * (200_000 * source + 400 * source**2 + 600_000 * target + 400 * source * target)
    if peak > CAPACITY:
        send(type="result", id=trial["id"], outcome="out_of_memory", message="the gpu is full")
    else:
        send(type="result", id=trial["id"], outcome="fits", memory=[{"pool": "gpu", "peak_bytes": peak}])
