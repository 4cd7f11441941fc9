"""Running a command, and all that it starts, on the virtual GPU."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import msgspec

from kbuild.checker.report import RunReport, report_of
from kbuild.checker.settings import RunSettings, as_lines
from kbuild.errors import InvalidUsage, SystemFailure
from kbuild.trust.secrets import without_secrets

SETTINGS_VARIABLE = "KBUILD_VIRTUAL_GPU"
ENGINE = "libkbuild_gpu.so"
STAND_INS = ("libkbuild_cudart.so", "libkbuild_cuda.so")  # libcudart.so.13 and libcuda.so.1
_SECONDS_TO_END = 10


class Session(msgspec.Struct, frozen=True):
    """Whatever is started with `environment` runs on the virtual GPU."""

    environment: dict[str, str]
    journal: Path

    def report(self, command_status: int = 0) -> RunReport:
        return report_of(self.journal.read_bytes(), command_status)


def engine_folder() -> Path:
    """With the compiled modules, which an editable install keeps apart from the sources."""
    native = find_spec("kbuild._native")
    folder = Path(native.origin).with_name("checker") if native and native.origin else None
    if not folder or not (folder / ENGINE).is_file():
        raise SystemFailure("this installation of kbuild lacks the virtual GPU; install it again")
    return folder


@contextmanager
def session(
    settings: RunSettings, environment: Mapping[str, str] = os.environ
) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="kbuild-run-") as scratch:
        journal, libraries = Path(scratch, "journal").absolute(), engine_folder()
        journal.touch()
        if re.search(r"[\s:$]", str(libraries)):  # LD_PRELOAD has no way to quote these
            journal.with_name("libraries").symlink_to(libraries)
            libraries = journal.with_name("libraries")
        if re.search(r"[\s:$]", str(libraries)):
            raise InvalidUsage("set TMPDIR to a folder whose path has no space, colon or dollar")
        preloaded = [environment.get("LD_PRELOAD"), *(str(libraries / name) for name in STAND_INS)]
        engine = settings.for_engine() | {
            "journal": journal,
            "python": sys.executable,
            "python_path": os.pathsep.join(_import_path()),
            "library_path": os.environ.get("LD_LIBRARY_PATH", ""),
        }
        added = {
            "LD_PRELOAD": ":".join(filter(None, preloaded)),
            SETTINGS_VARIABLE: as_lines(engine),
        }
        yield Session(without_secrets(environment) | added, journal)


def run_command(
    command: Sequence[str | os.PathLike[str]],
    settings: RunSettings,
    *,
    environment: Mapping[str, str] = os.environ,
    stdout: IO[bytes] | int | None = None,
    timeout: float | None = None,
) -> RunReport:
    """An interrupt is passed on to the command, and the report says how far it came."""
    with session(settings, environment) as running:
        try:
            process = subprocess.Popen(command, env=running.environment, stdout=stdout)
        except OSError as error:
            raise InvalidUsage(f"cannot run {os.fspath(command[0])}: {error.strerror}") from error
        try:
            status, timed_out = process.wait(timeout), False
        except (KeyboardInterrupt, subprocess.TimeoutExpired) as reason:
            status, timed_out = _stop(process), isinstance(reason, subprocess.TimeoutExpired)
        report = running.report(status if status >= 0 else 128 - status)
        return msgspec.structs.replace(report, timed_out=timed_out)


def _stop(process: subprocess.Popen[bytes]) -> int:
    _signal_family(process, signal.SIGTERM)
    try:
        process.wait(_SECONDS_TO_END)
    except (KeyboardInterrupt, subprocess.TimeoutExpired):
        _signal_family(process, signal.SIGKILL)
    return process.wait() or -signal.SIGINT


def _signal_family(process: subprocess.Popen[bytes], number: int) -> None:
    """A shell passes no signal on. A process group of its own would cost it the terminal."""
    family = [process.pid] if process.poll() is None else []
    for pid in family:
        with suppress(OSError):  # it has ended meanwhile
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                family += map(int, children.read_text().split())
        with suppress(OSError):
            os.kill(pid, number)


def _import_path() -> list[str]:
    """For the unpacker, which starts without `site`, wherever the command has moved to."""
    entries = [str(Path(__file__).parents[2]), *sys.path]
    return [str(Path(entry).absolute()) for entry in entries if entry]
