"""Stands in for a training script: really allocates a mebibyte for each sample, shared among its processes."""

import os
import sys
import time

size, processes = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1
assert size == int(os.environ["BATCHFIT_SIZE"])
children = []
for _ in range(processes - 1):
    if (child := os.fork()) == 0:
        children = None
        break
    children.append(child)
held = b"x" * ((size << 20) // processes)
if children is None:
    time.sleep(0.4)
for child in children or []:
    os.waitpid(child, 0)
