"""Runs as each of a trial's interpreters starts, because this folder is first on PYTHONPATH.

It only waits for the script to import certain modules. The files beside it are not read until then, so that other
Python programs start as fast as before. All three files must run on Python 3.8.
"""

from __future__ import annotations

import os
import sys

# Importing typing would take longer than the rest of this file.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))

# For each module that the script may import: the file and the function that are given it.
ACTIONS = {
    "huggingface_hub.hf_api": ("_batchfit_uploads", "stub_writes"),
    "huggingface_hub.utils._http": ("_batchfit_uploads", "guard_sessions"),
}
if os.environ.get("BATCHFIT_PROGRESS"):
    ACTIONS["torch"] = ("_batchfit_steps", "watch")
    ACTIONS["torch._dynamo"] = ("_batchfit_steps", "hide_from_compiler")


def act_on(name: str, module: ModuleType) -> None:
    file, function = ACTIONS[name]
    try:
        getattr(sys.modules.get(file) or load(file), function)(module)
    except Exception:
        # A version of the library that the hook does not know must still import.
        pass


def load(name: str) -> ModuleType:
    """By its path, because the script may have replaced sys.path by now."""
    from importlib import util

    spec: Any = util.spec_from_file_location(name, os.path.join(FOLDER, f"{name}.py"))
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return sys.modules.setdefault(name, module)


class Finder:
    """Leaves the finding to the other finders, and wraps the loader that they choose."""

    def __init__(self) -> None:
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # The loop below comes back here, as does any other finder that works this way.
        if name not in ACTIONS or name in self.finding:
            return None
        self.finding.add(name)
        try:
            for finder in sys.meta_path:
                spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = Loader(spec)
                    return spec  # type: ignore[no-any-return]
            return None
        finally:
            self.finding.discard(name)


class Loader:
    """Acts once the module has run, which for a lazy import is long after it was found."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        # Libraries that read a package's files choose how by the type of its loader.
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        act_on(self._spec.name, module)


def import_users_own() -> None:
    """Imports the sitecustomize that this one hides, and leaves that in sys.modules.

    An error in it goes on to Python, which reports it as it would have without the hook.
    """
    # A search inside a search has two hook folders. Only the first acts, or every step would count twice.
    hooks = [
        (index, entry)
        for index, entry in enumerate(sys.path)
        if os.path.isfile(os.path.join(entry, "_batchfit_steps.py"))
    ]
    for index, _ in reversed(hooks):
        del sys.path[index]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        # Some launchers build their children's PYTHONPATH from sys.path.
        for index, entry in hooks:
            sys.path.insert(index, entry)


def start() -> None:
    sys.meta_path.insert(0, Finder())
    # A .pth file runs earlier than this one, and may have imported them.
    for name in ACTIONS:
        if name in sys.modules:
            act_on(name, sys.modules[name])
    import_users_own()


if __name__ == "sitecustomize":
    start()
