"""A build's progress on stderr: a bar on a terminal, a line a step in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kbuild.builder.progress import Progress
from kbuild.cli.common import printable, tell

if TYPE_CHECKING:
    from rich.progress import Progress as RichProgress

_SECONDS_BETWEEN_LINES = 10


class _Lines(Progress):
    def __init__(self) -> None:
        self._start = self._last_download_line = time.monotonic()

    def notice(self, text: str) -> None:
        for line in text.splitlines():
            tell(line.expandtabs())

    def step(self, done: int, total: int, name: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        tell(f"[{done}/{total} {minutes}:{seconds:02}] {name}")

    def download(self, done: int, total: int | None, name: str) -> None:
        if time.monotonic() - self._last_download_line >= _SECONDS_BETWEEN_LINES:
            self._last_download_line = time.monotonic()
            tell(f"[{_megabytes(done, total)}] {name}")


class _Bar(_Lines):
    def __init__(self) -> None:
        self._bar: RichProgress | None = None

    def notice(self, text: str) -> None:
        if not self._bar:
            return super().notice(text)
        for line in text.splitlines():
            self._bar.console.out(printable(line.expandtabs()), highlight=False)
        return None

    def step(self, done: int, total: int, name: str) -> None:
        self._show(done, total, f"{done}/{total}", name)

    def download(self, done: int, total: int | None, name: str) -> None:
        self._show(done, total, _megabytes(done, total), printable(name.partition("-")[0]))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _show(self, done: int, total: int | None, count: str, name: str) -> None:
        if not self._bar:
            self._bar = _start_bar()
        task = self._bar.tasks[0]
        task.total, task.finished_time = total, None  # one bar serves each file, then the compiles
        self._bar.update(task.id, completed=done, count=count, description=name)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    bar = _Bar()
    try:
        yield bar
    finally:
        bar.close()


def _megabytes(done: int, total: int | None) -> str:
    return "/".join(f"{count / 1e6:.1f}" for count in (done, total) if count is not None) + " MB"


def _start_bar() -> "RichProgress":
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # a program may print between the layers that it loads
        refresh_per_second=2,
    )
    bar.add_task("", count="")
    bar.start()
    return bar
