"""Allocates on the stand-in GPUs, as a command (`--size N`) or as a worker (`--ready JSON`)."""

import argparse
import json
import mmap
import os
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN_GPUS"])

parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int)
parser.add_argument("--ready", type=json.loads)
parser.add_argument("--per-sample", type=json.loads, default={"0": 100}, help="MiB, by the line of the card")
parser.add_argument("--loaded", type=int, default=0, help="MiB on each card, whatever the size")
parser.add_argument("--host", type=int, default=0, help="MiB of the host, taken before any GPU is touched")
parser.add_argument("--linger", type=int, default=0, help="milliseconds for which memory outlives this process")
parser.add_argument("--neighbour", type=int, help="MiB that the neighbour on the first card grows to")
parser.add_argument("--daemon", type=int, help="the process in whose name the memory is held, outside this one's tree")
parser.add_argument("--library", help="a file to map, as a GPU's library is")
args = parser.parse_args()


def write(name, *fields):
    (FOLDER / "draft").write_text(" ".join(map(str, fields)))
    (FOLDER / "draft").replace(FOLDER / name)


def others(card):
    """What is held on the card, by the dead too until the driver has freed it."""
    for path in FOLDER.glob(f"held-{card}-*"):
        try:
            _, pid, mib, _ = map(int, path.read_text().split())
        except FileNotFoundError:
            continue
        if pid != os.getpid():
            yield mib


def allocate(size):
    for card, per_sample in args.per_sample.items():
        mib = args.loaded + size * per_sample
        total = int((FOLDER / "cards").read_text().splitlines()[int(card)].split()[1])
        if mib + sum(others(card)) > total:
            sys.exit("torch.OutOfMemoryError: CUDA out of memory.")
        write(f"held-{card}-{os.getpid()}", card, args.daemon or os.getpid(), mib, args.linger)


def send(**message):
    print("@batchfit " + json.dumps(message), flush=True)


if args.library:
    with open(FOLDER / args.library, "rb") as library:
        mapped = mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ)
if args.host:
    staged = b"x" * (args.host << 20)
    time.sleep(0.1)
if args.neighbour:
    write("held-0-neighbour", 0, (FOLDER / "held-0-neighbour").read_text().split()[1], args.neighbour, 0)
if args.ready is None:
    allocate(args.size)
    time.sleep(0.3)
    if args.daemon:
        (FOLDER / f"held-0-{os.getpid()}").unlink()
else:
    allocate(0)
    send(type="ready", protocol=1, **args.ready)
    for line in sys.stdin:
        trial = json.loads(line)
        allocate(trial["size"])
        send(type="result", id=trial["id"], outcome="fits")
