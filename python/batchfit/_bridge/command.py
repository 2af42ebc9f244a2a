"""Calls the commands of the Rust core, with keywords for flags."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from .. import _core
from .errors import UsageError, WorkloadError
from .results import Report

# These are on by default, so their flags start with `--no-`.
NEGATED = ("cache", "confirm", "memory_guide", "shuffle")
# These may hold commas, so each item of a list is a flag of its own.
REPEATED = ("empty", "writable", "key", "tmp_key")
BAD_INPUT = 2
Progress = bool | Callable[[str], object]


def call(
    command: str,
    options: Mapping[str, Any],
    operands: Sequence[str] = (),
    *,
    argument: str | None = None,
    progress: Progress = True,
    parts: Mapping[str, Any] | None = None,
    start_in_process: Any = None,
) -> tuple[dict[str, Any], str]:
    """Returns the command's JSON and its summary. `parts` are fields of the PyTorch worker's job."""
    show = shower(progress)
    args = [
        command,
        *([argument] if argument else []),
        "--json",
        *flags(options),
        *(["--", *operands] if operands else []),
    ]
    code, result, summary, message, pending = _core.call(
        args, show, None if parts is None else json.dumps(parts), start_in_process
    )
    if pending is not None:
        if summary and isinstance(pending, KeyboardInterrupt):
            show(summary)
        raise pending
    if message is not None:
        if code == BAD_INPUT:
            raise UsageError(as_keywords(message))
        error = WorkloadError(message)
        error.report = Report._of(json.loads(result)) if result and command == "find" else None
        raise error
    return json.loads(result), as_keywords(summary.strip("\n"))


def shower(progress: Progress) -> Callable[[str], None]:
    def show(text: str) -> None:
        if callable(progress):
            progress(as_keywords(text))
        elif progress:
            # Looked up each time, because notebooks replace the stream.
            print(as_keywords(text), file=sys.stderr, flush=True)

    return show


def bytes_in(memory: int | str | None) -> int | None:
    try:
        return None if memory is None else _core.parse_size(str(memory))
    except ValueError as error:
        raise UsageError(f"invalid value {memory!r} for memory: {error}") from None


def flags(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if name in NEGATED:
            words += [f"--no-{flag}"] if value is not None and not value else []
        elif name in REPEATED and isinstance(value, (list, tuple, set)):
            words += [f"--{flag}={as_text(item)}" for item in value]
        elif name in _core.RUN_SETTINGS and isinstance(value, bool):
            # False is not the same as left out: it overrides a default or a file.
            words.append(f"--{flag}={str(value).lower()}")
        elif value is True:
            words.append(f"--{flag}")
        elif value is not None and value is not False and (text := as_text(value)):
            words.append(f"--{flag}={text}")
    return words


def as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={item}" for name, item in value.items())
    if isinstance(value, (list, tuple, set)):
        return ",".join(map(str, value))
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def as_keywords(message: str) -> str:
    return re.sub(r"(?<![\w-])--([a-z][a-z0-9-]*)( <[^>]+>)?", lambda flag: flag[1].replace("-", "_"), message)
