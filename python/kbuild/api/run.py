"""`kbuild run`: any CUDA program, on the virtual GPU."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from kbuild.checker.report import RunReport
from kbuild.checker.running import run_command
from kbuild.checker.settings import RunSettings
from kbuild.errors import InvalidUsage

_STDERR = 2


def run(
    command: Sequence[str],
    settings: RunSettings,
    report_file: str | None,
    *,
    stdout_to_stderr: bool,
) -> RunReport:
    # Opened first: a long run must not end in a report that cannot be kept, nor leave an old one.
    try:
        opened = Path(report_file).open("w") if report_file else nullcontext()  # noqa: SIM115
    except OSError as error:
        raise InvalidUsage(f"cannot write the report {report_file}: {error.strerror}") from error
    with opened as file:
        report = run_command(command, settings, stdout=_STDERR if stdout_to_stderr else None)
        if file:
            file.write(json.dumps(report.as_json(), indent=2) + "\n")
    return report
