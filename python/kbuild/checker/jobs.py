"""What checker/worker.py is asked to do, what it answers, and how it is watched."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeAlias

import msgspec

from kbuild import errors
from kbuild.bundle.manifest import Manifest
from kbuild.checker.report import Finding
from kbuild.errors import KbuildError, KernelError, KernelFault
from kbuild.recipe.model import Call

STDERR = 2


class Assignment(msgspec.Struct, frozen=True, kw_only=True):
    manifest: Manifest
    library: str
    export: str
    call: Call
    recipe: str  # its file, if the call's keys come from one
    seed: int
    journal: str


class Began(msgspec.Struct, frozen=True, tag=True):
    step: str  # which is blamed if the process dies or hangs


class Called(msgspec.Struct, frozen=True, tag=True):
    pass


class Compared(msgspec.Struct, frozen=True, tag=True):
    outputs: tuple[str, ...]


class Noted(msgspec.Struct, frozen=True, tag=True):
    text: str


class Failed(msgspec.Struct, frozen=True, tag=True):
    """As JSON, not a pickle: what checked code writes must not run in the process with the key."""

    name: str
    facts: dict[str, Any]

    @classmethod
    def of(cls, error: KbuildError) -> Self:
        return cls(type(error).__name__, error.facts)

    @property
    def error(self) -> KbuildError:
        error: KbuildError = getattr(errors, self.name)(**self.facts)
        return error


class Ended(msgspec.Struct, frozen=True, tag=True):
    pass


Event: TypeAlias = Began | Called | Compared | Noted | Failed | Ended


def encoded(message: Assignment | Event) -> bytes:
    """msgspec's own JSON has no infinity, and no paths that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(message)).encode()


def fault_of(finding: Finding, export: str | None = None, case: str | None = None) -> KernelFault:
    reason = finding.message + (f"; in the call of {export} with {case}" if case else "")
    return KernelFault(finding.kind, reason, finding.kernel, finding.file, finding.line, export)


def events_of(job: Assignment, environment: Mapping[str, str], timeout: float) -> Iterator[Event]:
    """A crash, or a step that outlasts `timeout` seconds, is a last `Failed`."""
    file = Path(job.journal).with_name("job.json")
    file.write_bytes(encoded(job))
    reading, writing = os.pipe()
    command = [sys.executable, "-BPm", "kbuild.checker.worker", str(file), str(writing)]
    with Connection(reading, writable=False) as pipe:
        try:
            worker = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=STDERR,
                pass_fds=[writing],
            )
        finally:
            os.close(writing)
        try:
            yield from _follow(job, worker, pipe, timeout)
        finally:
            worker.kill()
            worker.wait()


def ending(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}"


def _follow(
    job: Assignment, worker: subprocess.Popen[bytes], pipe: Connection, timeout: float
) -> Iterator[Event]:
    step, patience = "the start of the check", max(timeout, 60)
    with suppress(EOFError):
        while pipe.poll(patience):
            event = msgspec.convert(json.loads(pipe.recv_bytes()), Event)
            if isinstance(event, Ended):
                with suppress(subprocess.TimeoutExpired):  # for what it has printed
                    worker.wait(timeout)
                return
            if isinstance(event, Began):
                step, patience = event.step, timeout
            yield event
        patience = 0
    try:
        reason = f"the process {ending(worker.wait(patience))} during {step}"
    except subprocess.TimeoutExpired:
        reason = f"{step} did not end in {timeout:g} s; if it is only slow, raise --timeout"
    yield Failed.of(KernelError(job.export, reason))
