"""Turns the first line of stdin into the worker's package, and serves trials with it."""

import importlib.util
import json
import sys
from typing import Any

PACKAGE = "batchfit_worker"


class Importer:
    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = {PACKAGE: "", **{f"{PACKAGE}.{name}": text for name, text in sources.items()}}

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        loader: Any = self
        return (
            importlib.util.spec_from_loader(name, loader, is_package=name == PACKAGE) if name in self.sources else None
        )

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self.sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


def load(job_line: str) -> Any:
    message = json.loads(job_line)
    if PACKAGE not in sys.modules:
        sys.meta_path.append(Importer(message["modules"]))
    return importlib.import_module(f"{PACKAGE}.serve").Server(message["job"])


if __name__ == "__main__":
    load(sys.stdin.buffer.readline().decode()).serve()
