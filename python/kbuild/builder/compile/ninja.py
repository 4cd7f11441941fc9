"""Runs Ninja, and reports each target as soon as it is whole."""

import os
import re
import select
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbuild.builder.compile.work_folder import WorkFolder
from kbuild.builder.process import running

_STATUS = "[kbuild] "
_POLL_SECONDS = 0.2
# The tools' own last words. A line about a source, or quoted from it, never starts like these.
_OUT_OF_MEMORY = re.compile(
    r"""^(?: Killed$ | nvcc\ error .* signal\ 9 | \S+:\ fatal\ error:\ Killed
           | (?: cc1\w* | LLVM\ ERROR | Catastrophic\ error ):\ out\ of\ memory
           | virtual\ memory\ exhausted | terminate\ called .* bad_alloc )""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Failure:
    target: str
    command: str
    output: str

    @property
    def killed(self) -> bool:
        """By SIGKILL, which a compiler gets from the kernel when memory runs out."""
        return "[code=137]" in self.target or bool(_OUT_OF_MEMORY.search(self.output))


@dataclass(frozen=True)
class Made:
    output: str
    printed: str
    started: int  # in nanoseconds; its command began no earlier


def run_ninja(
    ninja: Path,
    work: WorkFolder,
    targets: Sequence[str],
    jobs: int,
    on_made: Callable[[Made], None],
) -> Failure | None:
    # With no log, Ninja trusts no file that an earlier run left.
    log = work.path / ".ninja_log"
    log.unlink(missing_ok=True)
    command: list[str | Path] = [ninja, f"-j{jobs}", *targets]
    printed, reported, ended = bytearray(), 0, False
    start = time.time_ns()
    with running(command, work.path, {"NINJA_STATUS": _STATUS, **work.environment}) as child:
        assert child.stdout
        pipe = child.stdout.fileno()
        while not ended:
            ended = _read_all(pipe, printed, _POLL_SECONDS)
            outputs = _finished(log)[reported:]
            # Ninja prints before it logs, so this has all that those commands said.
            _read_all(pipe, printed, 0)
            for output, milliseconds in outputs:
                said = (text for line, text in _messages(printed) if line.endswith(f" {output}"))
                on_made(Made(output, next(said, ""), start + milliseconds * 10**6))
            reported += len(outputs)
        child.wait()
    return _failure(printed, child.returncode) if child.returncode else None


def _read_all(pipe: int, printed: bytearray, patience: float) -> bool:
    """Whether the pipe has ended."""
    while select.select([pipe], [], [], patience)[0]:
        if not (more := os.read(pipe, 2**16)):
            return True
        printed += more
        patience = 0
    return False


def _finished(log: Path) -> list[tuple[str, int]]:
    """Each output that is whole, and when its command began. The last line may be partial."""
    lines = log.read_text().split("\n")[1:-1] if log.exists() else []
    rows = (line.split("\t") for line in lines)
    # CMake gives a custom command's output a second, absolute name.
    return [(row[3], int(row[0])) for row in rows if not row[3].startswith("/")]


def _messages(printed: bytearray) -> list[tuple[str, str]]:
    """Each command's status line, and its output."""
    text = re.sub(r"(?m)^ninja: build stopped.*\n", "", os.fsdecode(bytes(printed)))
    return [block.partition("\n")[::2] for block in re.split(f"(?m)^{re.escape(_STATUS)}", text)]


def _failure(printed: bytearray, status: int) -> Failure:
    for _, message in _messages(printed):
        if found := re.match(r"FAILED: (.*)\n(.*)\n", message):
            return Failure(found[1], found[2], message[found.end() :])
    return Failure(f"[code={status}]", "ninja", printed.decode(errors="replace"))
