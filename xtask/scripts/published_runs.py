"""Compares estimates with runs that others measured on real GPUs: `published_runs.py BATCHFIT RUNS.jsonl`.

Each line of the file is a run, with its `source`, a `config` beside the file, the `flags` that ask `estimate` for it, a
`quantity` with its `value`, other readings under `also`, and a `grade`, which is A where every setting is known.
Errors of memory are over the runs of grade A, and the rest over all.
Build BATCHFIT with `--release` for the times.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Pair:
    run: dict[str, Any]
    estimate: dict[str, Any]
    seconds: float

    def reading(self, quantity: str) -> Any:
        return self.run["value"] if self.run["quantity"] == quantity else self.run["also"].get(quantity)

    def error(self, key: str, quantity: str) -> float | None:
        measured = self.reading(quantity)
        return self.estimate[key] / measured - 1 if measured and self.run["grade"] == "A" else None

    def time_ratio(self) -> float:
        return float(self.estimate["step_seconds"] / self.reading("step_seconds"))

    def is_twin_of(self, other: "Pair") -> bool:
        own, others = ({**pair.estimate["run"], "batch": pair.estimate["batch"]} for pair in (self, other))
        differing = {name for name in own if own[name] != others[name]}
        is_same_job = all(self.run[key] == other.run[key] for key in ("config", "gpu"))
        return is_same_job and differing in ({"attention"}, {"precision"}, {"precision", "no_upcast"})


def estimate(batchfit: str, folder: Path, run: dict[str, Any]) -> Pair:
    command = [batchfit, "estimate", str(folder / run["config"]), "--json", "--approximate", *run["flags"]]
    began = time.perf_counter()
    ran = subprocess.run(command, capture_output=True, check=False)
    if not ran.stdout:
        sys.exit(f"{run['id']}: {ran.stderr.decode()}")
    return Pair(run, json.loads(ran.stdout), time.perf_counter() - began)


def spread(errors: list[float]) -> str:
    median = statistics.median(map(abs, errors or [0]))
    return f"{len(errors)}: {median:.1%}, {min(errors):+.1%} to {max(errors):+.1%}" if errors else ""


def errors(key: str, quantity: str) -> Callable[[list[Pair]], str]:
    return lambda pairs: spread([error for pair in pairs if (error := pair.error(key, quantity)) is not None])


def step_times(pairs: list[Pair]) -> str:
    return spread([pair.time_ratio() - 1 for pair in pairs if pair.reading("step_seconds")])


def ratios_of_times(pairs: list[Pair]) -> str:
    """Over the twins: runs of one model that differ in attention or in precision, and in nothing else."""
    timed = [pair for pair in pairs if pair.reading("step_seconds")]
    twins = [(one, other) for one, other in itertools.combinations(timed, 2) if one.is_twin_of(other)]
    return spread([one.time_ratio() / other.time_ratio() - 1 for one, other in twins])


def verdicts(counts: Callable[[Pair], bool], verdict: str) -> Callable[[list[Pair]], str]:
    def summary(pairs: list[Pair]) -> str:
        given = [pair.estimate["verdict"] for pair in pairs if counts(pair)]
        return f"{given.count(verdict)} of {len(given)}" if given else ""

    return summary


def ran_out(pair: Pair) -> bool:
    return bool(pair.reading("out_of_memory"))


def was_roomy(pair: Pair) -> bool:
    return bool(0 < (pair.reading("allocated_peak") or 0) < 0.6 * pair.estimate["capacity_bytes"])


def times(pairs: list[Pair]) -> str:
    milliseconds = [pair.seconds * 1000 for pair in pairs]
    return f"{statistics.median(milliseconds):.0f}, {max(milliseconds):.0f}"


COLUMNS = {
    "Allocated peak (runs: median error, range)": errors("peak_bytes", "allocated_peak"),
    "Reserved": errors("reserved_bytes", "reserved_peak"),
    "KV tokens": errors("kv_tokens", "kv_tokens"),
    "Step time": step_times,
    "Ratio of twins' times": ratios_of_times,
    "Ran out, said to fit": verdicts(ran_out, "fits"),
    "Finished, given `no`": verdicts(lambda pair: not ran_out(pair), "no"),
    "Under 60%, given `fits`": verdicts(was_roomy, "fits"),
    "ms (median, most)": times,
}


def main(batchfit: str, path: str) -> None:
    runs = [json.loads(line) for line in Path(path).read_text().splitlines()]
    pairs = [estimate(batchfit, Path(path).parent, run) for run in runs if run["flags"]]
    print("| Source |", " | ".join(COLUMNS), "|\n|" + " --- |" * (len(COLUMNS) + 1))
    for source in [*dict.fromkeys(pair.run["source"] for pair in pairs), "All"]:
        chosen = [pair for pair in pairs if source in ("All", pair.run["source"])]
        print(f"| {source} |", " | ".join(summary(chosen) for summary in COLUMNS.values()), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
