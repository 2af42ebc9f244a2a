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
    modules = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if hasattr(module, "__dict__")}
    code = [path for name, path in modules.items() if isinstance(path, str) and ("." not in name or not path.startswith(installed))]
    data = [path for path in opened if not path.startswith((*installed, "/proc/", "/sys/", "/dev/")) and not path.endswith(".pyc")]
    here = os.getcwd() + os.sep
    return sorted({os.path.abspath(path).removeprefix(here) for path in (*code, *data, sys.executable) if os.path.isfile(path)})
