"""For a process that runs on the virtual GPU: what has been found, and starting afresh."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

import msgspec

from kbuild.checker.report import Finding, parse_findings
from kbuild.checker.settings import RunSettings, as_lines
from kbuild.errors import InvalidUsage

_Words = POINTER(c_uint32)
_Watcher = ctypes.CFUNCTYPE(c_int, c_char_p, _Words, c_uint64, c_uint64, _Words, c_uint32, c_void_p)


class Launch(msgspec.Struct, frozen=True):
    symbol: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_shared: int
    stream: int
    arguments: tuple[bytes, ...]


def is_active() -> bool:
    return hasattr(ctypes.CDLL(None), "kbuild_gpu_findings")


def findings() -> tuple[Finding, ...]:
    """This process's, since it last claimed any."""
    return parse_findings(_engine().kbuild_gpu_findings(False))


def claim_findings() -> tuple[Finding, ...]:
    """The same, but the caller answers for them: the report omits them, and they may recur."""
    return parse_findings(_engine().kbuild_gpu_findings(True))


def recover() -> None:
    """Clear the error that a fault has left, and let findings recur. Memory stays as it is."""
    _engine().kbuild_gpu_recover()


def configure(settings: RunSettings) -> None:
    """Also lowers each kernel's limit of shared memory again. Code in use keeps its PTX."""
    _engine().kbuild_gpu_configure(as_lines(settings.for_engine()).encode())


def vectors() -> str:
    """The vector instructions that the engine has chosen."""
    return str(_engine().kbuild_gpu_vectors().decode())


@contextmanager
def watching_launches(watch: Callable[[Launch], int | None]) -> Iterator[None]:
    """`watch` hears of each launch that the GPU accepts, and may return an error to refuse it."""

    def hear(
        symbol: bytes, shape: Any, shared: int, stream: int, extents: Any, count: int, values: int
    ) -> int:
        arguments = tuple(
            ctypes.string_at(values + extents[2 * i], extents[2 * i + 1]) for i in range(count)
        )
        grid, block = tuple(shape[:3]), tuple(shape[3:6])
        return watch(Launch(symbol.decode(), grid, block, shared, stream, arguments)) or 0

    watcher = _Watcher(hear)
    _engine().kbuild_gpu_watch_launches(watcher)
    try:
        yield
    finally:
        _engine().kbuild_gpu_watch_launches(None)


@cache
def _engine() -> ctypes.CDLL:
    if not is_active():
        raise InvalidUsage("this process is not on the virtual GPU; start it with `kbuild run --`")
    engine = ctypes.CDLL(None)
    engine.kbuild_gpu_findings.restype = engine.kbuild_gpu_vectors.restype = c_char_p
    return engine
