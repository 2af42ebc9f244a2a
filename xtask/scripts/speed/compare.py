"""Times batchfit beside its peers, and prints the figures of `cargo xtask bench` as JSON on its last line.

    python compare.py RUNS [MODEL ...]

Each search is a fresh script, timed from its start to its answer. The tools take turns, so that a machine whose speed
changes slows them alike.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from finders import TOOLS, Result
from workloads import WORKLOADS

EQUAL_SEARCHES = 5
# The other peers run once: they are there for their answers, and have no target of time.
TIMED = ("batchfit", "same work", "batch-finder")


def run(*arguments: object) -> Result:
    command = [sys.executable, "-B", str(Path(__file__).with_name("finders.py")), *map(str, arguments)]
    # Lightning writes a checkpoint into the working folder.
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        seconds = time.monotonic() - began
    if ran.returncode != 0 and arguments[0] in (*TIMED, "train"):
        sys.exit(f"{' '.join(command)} failed:\n{ran.stderr[-4000:]}")
    # Another peer may give up, or die at the limit. That is its answer.
    answer = json.loads(ran.stdout.splitlines()[-1]) if ran.returncode == 0 else {"size": 0}
    result = {**answer, "seconds": round(seconds, 1)}
    print(*arguments, result, file=sys.stderr, flush=True)
    return result


def compare(model: str, runs: int) -> dict[str, Any]:
    rounds = [{tool: run(tool, model) for tool in TOOLS if tool in TIMED or turn == 0} for turn in range(runs)]
    ours = [each["batchfit"] for each in rounds] + [run("batchfit", model) for _ in range(EQUAL_SEARCHES - runs)]
    sizes = [search["size"] for search in ours]
    tools = {}
    for tool in TOOLS:
        turns = [each for each in rounds if tool in each]
        # The largest of its answers is the one that is likeliest to fail.
        size = max(sizes if tool == "batchfit" else [each[tool]["size"] for each in turns])
        repeats = {"batchfit": runs, "same work": 0}.get(tool, 1 if size else 0)
        trainings = [run("train", model, size) for _ in range(repeats)]
        tools[tool] = {
            "seconds": statistics.median(each[tool]["seconds"] for each in turns),
            "ratio": statistics.median(each[tool]["seconds"] / each["batch-finder"]["seconds"] for each in turns),
            "size": size,
            "trainings": trainings,
        }
    return {
        "model": model,
        "tools": tools,
        "trials": statistics.mean(search["trials"] for search in ours),
        "confirmations": statistics.mean(search["confirmations"] for search in ours),
        "sizes": sizes,
    }


if __name__ == "__main__":
    if unknown := set(sys.argv[2:]) - set(WORKLOADS):
        sys.exit(f"there is no model {unknown.pop()}; use {', '.join(WORKLOADS)}")
    print(json.dumps([compare(model, int(sys.argv[1])) for model in sys.argv[2:] or WORKLOADS]))
