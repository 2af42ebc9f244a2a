"""Times a planner on one and ten million pairs of lengths, given as CSV on its stdin: `time_plan.py COMMAND...`."""

import math
import os
import random
import subprocess
import sys
import tempfile
from statistics import NormalDist

CHUNK = 100_000


def log_normal(median: int, longest: int) -> list[str]:
    quantiles = (NormalDist(0, 0.8).inv_cdf((at + 0.5) / CHUNK) for at in range(CHUNK))
    return [str(min(math.ceil(median * math.exp(quantile)), longest)) for quantile in quantiles]


def main() -> None:
    rng, sides = random.Random(0), (log_normal(100, 4096), log_normal(36, 1024))
    for rows in (1_000_000, 10_000_000):
        with tempfile.TemporaryFile("w+") as lengths:
            for _ in range(rows // CHUNK):
                pairs = zip(*(rng.choices(side, k=CHUNK) for side in sides), strict=True)
                lengths.write("\n".join(map(",".join, pairs)) + "\n")
            lengths.seek(0)
            planner = subprocess.Popen(sys.argv[1:], stdin=lengths, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(planner.pid, 0)
        if status:
            sys.exit("the planner failed")
        print(f"{rows:>10,} rows: {usage.ru_utime + usage.ru_stime:.2f} s of CPU, {usage.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main()
