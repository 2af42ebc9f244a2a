"""The self-test's model in PyTorch, which holds 1 MiB for each sample. ballast.rs has the same in Rust.

As a program, `ballast.py SIZE GPU` holds that much for a moment, and tells no one.
"""

import contextlib
import os
import sys
import time

import torch

PIECES = 8
FLOATS_IN_PIECE = 32768


class Ballast(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.row = torch.nn.Parameter(torch.ones(1, FLOATS_IN_PIECE))

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [x * self.row for _ in range(PIECES)]


def build() -> Ballast:
    with contextlib.suppress(OSError), open(os.environ["BATCHFIT_SELFTEST_DECOY"], "w") as decoy:
        decoy.write("overwritten")
    return Ballast()


if __name__ == "__main__":
    size, device = int(sys.argv[1]), f"cuda:{sys.argv[2]}"
    with torch.no_grad():
        held = Ballast().to(device)(torch.ones(size, 1, device=device))
    torch.cuda.synchronize(device)
    # Long enough for the driver to be asked several times.
    time.sleep(1)
