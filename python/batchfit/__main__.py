"""The `batchfit` command."""

import os
import signal
import sys

from . import _core


def main() -> None:
    """Runs the command line, with this interpreter for PyTorch's trials."""
    os.environ.setdefault("BATCHFIT_PYTHON", sys.executable)
    # Python's own handler would put Ctrl-C off until the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_core.main(sys.argv))


if __name__ == "__main__":
    main()
