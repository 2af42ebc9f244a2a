"""The files on which a trace depends, so that a cached one is passed over once any of them changes."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from typing import Any

# What the kernel makes up, and the hook that batchfit writes anew for each worker.
PASSING = re.compile(r"^/(proc|sys|dev)/|batchfit-\w+[/\\]hook[/\\]")


class Sources:
    """From now on it notes what Python reads or lists. A factory may take its sizes from a file, or count folders."""

    def __init__(self) -> None:
        self.working_folder = os.getcwd() + os.sep
        self.touched: set[str] = set()
        sys.addaudithook(self.note)

    def note(self, event: str, args: tuple[Any, ...]) -> None:
        reads = event in ("os.listdir", "os.scandir") or (event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR))
        if reads and isinstance(args[0], (str, os.PathLike)):
            self.touched.add(os.path.abspath(args[0]))

    def paths(self) -> list[str]:
        """Of an installed package only its first file, since installing replaces them all.

        Those in the working folder are relative to it, because that is a shadow. One that is missing has to stay so.
        """
        installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        code = {name: path for name, path in files.items() if isinstance(path, str) and os.path.isabs(path)}
        paths = {path for name, path in code.items() if "." not in name or not path.startswith(installed)}
        paths |= {path for path in self.touched if not path.startswith(installed) and not path.endswith(".pyc")}
        # Importing lists the folders on the path.
        paths -= set(map(os.path.abspath, sys.path))
        relative = (path.removeprefix(self.working_folder) for path in (*paths, sys.executable))
        return sorted(path for path in relative if not PASSING.search(path))
