from collections.abc import Callable

__version__: str

def main(args: list[str]) -> int: ...
def parse_size(text: str) -> int: ...
def call(
    args: list[str],
    progress: Callable[[str], object],
    parts: str | None = None,
    start_in_process: Callable[[str, str], Callable[[str | None], str]] | None = None,
) -> tuple[int, str, str, str | None, BaseException | None]: ...
