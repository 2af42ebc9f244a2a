"""A worker that says only what a file holds, and fits up to 20: `replay.py MESSAGES.json REQUESTS.jsonl`."""

import json
import sys
from pathlib import Path

messages = json.loads(Path(sys.argv[1]).read_text())
fits, out_of_memory, *_ = messages["results"]
print("@batchfit " + json.dumps(messages["ready"]), flush=True)
for line in sys.stdin:
    with open(sys.argv[2], "a") as requests:
        requests.write(line)
    trial = json.loads(line)
    print(
        "@batchfit " + json.dumps({**(fits if trial["size"] <= 20 else out_of_memory), "id": trial["id"]}), flush=True
    )
