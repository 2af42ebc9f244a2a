"""Checks each CUDA and Vulkan path of the binaries beside it, in under five minutes. Needs only Python.

The tch rows need `torch==2.15.0` in the Python that runs this. Reports go to the folder given, or to ./gpu-reports.
"""

import importlib.util
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SECONDS_IN_ALL = 280
ALLOCATE = ("--", sys.executable, str(HERE / "cuda_allocate.py"), "{batch}")
# No card holds this many, so the search starts from a real failure and has to recover.
FROM_ABOVE = ("--model", "tiny-gpt2", "--start", "65536", "--factor-down", "64", "--tolerance", "10%")
# Each new size compiles shaders, so this meets the buffer cap once and then confirms one size.
FEW_SHAPES = tuple(
    "--seq-len 32 --start 65536 --factor-down 8192 --max-trials 2 --headroom 0 --confirm-steps 2".split()
)


@dataclass(frozen=True)
class Check:
    name: str
    binary: str
    device: str
    flags: tuple[str, ...]


CHECKS = (
    Check("command-whole-card", "burn", "cuda:0", ALLOCATE),
    Check("command-smaller-card", "burn", "cuda:0", ("--memory", "4GiB", *ALLOCATE)),
    Check("tch-cuda", "tch", "cuda:0", ("--memory", "4GiB", *FROM_ABOVE)),
    Check("candle-cuda", "candle-cuda", "cuda:0", ("--memory", "4GiB", *FROM_ABOVE)),
    Check("burn-cuda", "burn-cuda", "cuda:0", ("--memory", "4GiB", *FROM_ABOVE)),
    Check("burn-wgpu", "burn", "wgpu", ("--memory", "1GiB", *FEW_SHAPES)),
)


def environment(binary: str) -> dict[str, str]:
    torch = importlib.util.find_spec("torch") if binary == "tch" else None
    folders = [f"{folder}/lib" for folder in (torch and torch.submodule_search_locations) or ()]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))}


def batchfit(binary: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(HERE / f"batchfit-{binary}"), "--json", *arguments]
    return subprocess.run(command, env=environment(binary), capture_output=True, text=True, check=False)


def run(check: Check, seconds: float, reports: Path) -> str:
    if not (HERE / f"batchfit-{check.binary}").exists():
        return "skipped: its binary was not packed"
    listing = batchfit(check.binary, "devices")
    if listing.returncode != 0:
        return f"skipped: the binary does not start here: {listing.stderr.strip()}"
    names = {device["device"]: device["name"] for device in json.loads(listing.stdout)["devices"]}
    if check.device not in names:
        return f"skipped: no {check.device} device"

    limits = ("--host-memory", "4GiB", "--time-limit", f"{seconds:.0f}s")
    search = batchfit(check.binary, "find", "--no-cache", "--device", check.device, *limits, *check.flags)
    (reports / f"{check.name}.log").write_text(search.stderr + search.stdout)
    if search.returncode != 0:
        return f"FAILED with exit code {search.returncode}: {search.stderr.strip()[-400:]}"
    report = json.loads(search.stdout)
    figures = {key: report[key] for key in ("largest", "smallest_failed", "recommended", "limited_by", "stopped")}
    passed = report["confirmed"] and report["smallest_failed"] is not None
    return f"{'passed' if passed else 'FAILED'} on {names[check.device]}: {json.dumps(figures)}"


def main() -> None:
    reports = Path(sys.argv[1] if len(sys.argv) > 1 else "gpu-reports")
    reports.mkdir(parents=True, exist_ok=True)
    failed = False
    end = time.monotonic() + SECONDS_IN_ALL
    for done, check in enumerate(CHECKS):
        verdict = run(check, max(end - time.monotonic(), 1) / (len(CHECKS) - done), reports)
        failed |= verdict.startswith("FAILED")
        print(f"{check.name:<22}{verdict}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
