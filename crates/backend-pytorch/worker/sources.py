"""The files on which a trace depends, so that a cached one is passed over once any of them changes."""

from __future__ import annotations

import os
import sys
import sysconfig
from typing import Any


def note_opened_files() -> set[str]:
    """The set grows from now on. A factory may read its sizes from a file."""
    opened: set[str] = set()

    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], str) and not args[2] & (os.O_WRONLY | os.O_RDWR):
            opened.add(args[0])

    sys.addaudithook(note)
    return opened


def used(opened: set[str]) -> list[str]:
    """Of an installed package only its first file, since installing replaces them all. Paths may be relative."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    code = {name: path for name, path in files.items() if isinstance(path, str)}
    paths = {path for name, path in code.items() if "." not in name or not path.startswith(installed)}
    paths |= {path for path in opened if not path.startswith(installed) and not path.endswith(".pyc")}
    # The hook that batchfit gives each worker is written anew for it.
    hooks = [os.path.dirname(path) for name, path in code.items() if name.startswith("_batchfit")]
    paths = {path for path in paths if os.path.isfile(path) and not path.startswith(("/proc/", "/sys/", *hooks))}
    return sorted(os.path.abspath(path).removeprefix(os.getcwd() + os.sep) for path in (*paths, sys.executable))
