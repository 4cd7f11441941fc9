"""Checks a call's arguments by a table, and calls the export. Its source is csrc/calls."""

from collections.abc import Callable
from typing import Any

def bind(
    export: str,
    descriptor: str,
    symbol: Callable[[str], int],
    table: tuple[Any, ...],
    refusal: Callable[[type[Exception], str, str, str, str], Exception],
    failure: Callable[[str, str, int | None], Exception],
    check_gpu: Callable[[int], None] | None,
    missing: object,
    /,
) -> Callable[..., None]: ...
