"""Times a planner on one and ten million pairs of lengths: `time_plan.py COMMAND...`.

The command gets the path of a file as its last word: CSV, gzipped CSV, and Parquet as pandas writes it.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NAMES = ("lengths.csv", "lengths.csv.gz", "lengths.parquet")


def write(folder: Path, rows: int) -> None:
    import numpy
    import pandas  # type: ignore[import-untyped]

    def log_normal(median: int, longest: int) -> object:
        return numpy.ceil(median * rng.lognormal(0, 0.8, rows)).clip(max=longest).astype(int)

    rng = numpy.random.default_rng(0)
    frame = pandas.DataFrame({"source": log_normal(100, 4096), "target": log_normal(36, 1024)})
    frame.to_csv(folder / NAMES[0], index=False)
    frame.to_csv(folder / NAMES[1], index=False, compression={"method": "gzip", "compresslevel": 1})
    frame.to_parquet(folder / NAMES[2])


def main() -> None:
    for rows in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            # In another process, because a child's peak starts from its parent's size.
            writer = multiprocessing.Process(target=write, args=(Path(folder), rows))
            writer.start()
            writer.join()
            for name in NAMES:
                began = time.monotonic()
                planner = subprocess.Popen([*sys.argv[1:], Path(folder, name)], stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(planner.pid, 0)
                if status:
                    sys.exit("the planner failed")
                print(f"{rows:>10,} rows in {name}: {time.monotonic() - began:.2f} s, {usage.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main()
