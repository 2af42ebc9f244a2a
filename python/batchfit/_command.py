"""Calls the commands of the Rust core, with keywords for flags."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from . import _core
from ._errors import UsageError, WorkloadError
from ._results import Report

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

    def show(text: str) -> None:
        if callable(progress):
            progress(as_keywords(text))
        elif progress:
            # Looked up each time, because notebooks replace the stream.
            print(as_keywords(text), file=sys.stderr, flush=True)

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
    return str(os.fspath(value)) if isinstance(value, os.PathLike) else str(value).removeprefix("torch.")


def as_keywords(message: str) -> str:
    return re.sub(r"(?<![\w-])--([a-z][a-z0-9-]*)( <[^>]+>)?", lambda flag: flag[1].replace("-", "_"), message)
