"""A made-up 16 GiB device that speaks the worker protocol: `worker.py LIMIT [BEHAVIOUR]`."""

import json
import os
import sys

CAPACITY = 16 << 30
limit, behaviour = int(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else ""


def send(**message):
    print("the model chatters... @batchfit " + json.dumps({**message, "from_the_future": [1]}), flush=True)


pool = {"pool": "gpu", "capacity_bytes": CAPACITY, "loaded_bytes": CAPACITY // 4 if behaviour == "loaded" else None}
settings = ["precision", "optimizer"] if behaviour == "echo" else None
send(type="ready", protocol=2 if behaviour == "newer" else 1, memory=[pool], settings=settings)
for line in sys.stdin:
    trial = json.loads(line)
    size, reply = trial["size"], {"type": "result", "id": trial["id"]}
    if behaviour == "bug" and size > 10:
        raise KeyError("the model has no layer 7")
    if behaviour == "echo":
        send(**reply, outcome="error", message=line)
    elif behaviour == "remote":
        send(**reply, outcome="fits", memory=[{"pool": "rank 9", "peak_bytes": size << 30, "capacity_bytes": 80 << 30}])
    elif size <= limit:
        peak = int(CAPACITY * (0.25 + 0.75 * (behaviour != "stuck") * size / (limit + 0.5)))
        send(**reply, outcome="fits", step_seconds=0.01 + size / limit, memory=[{"pool": "gpu", "peak_bytes": peak}])
    else:
        send(**reply, outcome="out_of_memory", message="the gpu is full")
        if behaviour == "cannot-recover":
            os._exit(1)
