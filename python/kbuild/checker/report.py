"""What a run found, put together from the journal that its processes wrote."""

from collections import Counter
from typing import Any

import msgspec


class Finding(msgspec.Struct, frozen=True):
    kind: str
    kernel: str | None  # demangled
    file: str | None
    line: int | None
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        kernel = f" in {self.kernel}" if self.kernel else ""
        return f"{place}{self.kind}{kernel}: {self.message}"


class Executed(msgspec.Struct, frozen=True, order=True):
    symbol: str  # a kernel's mangled name
    target: str  # of the PTX that ran, such as sm_80
    launches: int
    library: str = ""  # the file of `RunSettings.watched` whose bytes it came from


class RunReport(msgspec.Struct, frozen=True):
    command_status: int  # 128 and its number for a signal
    warp_instructions: int
    findings: tuple[Finding, ...]
    executed: tuple[Executed, ...]
    timed_out: bool = False

    @property
    def launches(self) -> int:
        return sum(kernel.launches for kernel in self.executed)

    @property
    def status(self) -> int:
        return self.command_status or int(bool(self.findings))

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.status == 0,
            "launches": self.launches,
            "warp_instructions": self.warp_instructions,
            "findings": msgspec.to_builtins(self.findings),
        }


class _Entry(msgspec.Struct, frozen=True):
    process: str


class _Launched(_Entry, frozen=True, tag="launched"):
    symbol: str
    target: str
    warp_instructions: int
    library: str = ""


class _Found(_Entry, frozen=True, tag="found"):
    finding: Finding


class _Claimed(_Entry, frozen=True, tag="claimed"):
    """The process answers for its findings so far."""


def parse_findings(lines: bytes) -> tuple[Finding, ...]:
    return tuple(msgspec.json.Decoder(Finding).decode_lines(_as_text(lines)))


def report_of(journal: bytes, command_status: int) -> RunReport:
    decoder = msgspec.json.Decoder(_Launched | _Found | _Claimed)
    launches: Counter[tuple[str, str, str]] = Counter()
    found: dict[str, list[Finding]] = {}
    instructions = 0
    # A process that outlives the command may be halfway through a line.
    for entry in decoder.decode_lines(_as_text(journal[: journal.rfind(b"\n") + 1])):
        if isinstance(entry, _Launched):
            launches[entry.symbol, entry.target, entry.library] += 1
            instructions += entry.warp_instructions
        elif isinstance(entry, _Found):
            found.setdefault(entry.process, []).append(entry.finding)
        else:
            found.pop(entry.process, None)

    # Processes that run side by side must give the same report, whichever writes first.
    places: dict[object, Finding] = {}
    for findings in sorted(found.values(), key=lambda each: [*map(str, each)]):
        for one in findings:
            places.setdefault((one.kind, one.kernel or one.message, one.file, one.line), one)
    executed = sorted(
        Executed(symbol, target, count, library)
        for (symbol, target, library), count in launches.items()
    )
    return RunReport(command_status, instructions, tuple(places.values()), tuple(executed))


def _as_text(lines: bytes) -> str:
    """File names and malformed PTX need not be UTF-8."""
    return lines.decode(errors="replace")
