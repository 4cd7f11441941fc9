"""Checks a bundle's units on the virtual GPU: by their declared calls, or by watching a command."""

import os
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from kbuild.binary.demangle import demangle
from kbuild.binary.images import CUB_PROBE, iter_kernels
from kbuild.bundle.integrity import CheckedUnit
from kbuild.bundle.note import library_name
from kbuild.bundle.reader import SoundBundle
from kbuild.calls.parser import parse
from kbuild.checker import jobs
from kbuild.checker.jobs import Assignment, Called, Compared, Failed, Noted, fault_of
from kbuild.checker.report import Executed, Finding
from kbuild.checker.running import run_command, session
from kbuild.checker.settings import RunSettings
from kbuild.errors import (
    CommandFailed,
    KbuildError,
    KernelError,
    KernelFault,
    NothingChecked,
    WrongResult,
)
from kbuild.recipe.model import Call, Recipe
from kbuild.targets.arch import Arch
from kbuild.trust.keys import generate_private_pem, parse_signing_key
from kbuild.trust.statement import ATTESTATION, CheckRecord

DEFAULT_TIMEOUT = 90.0

# For the command: a copy of the bundle that loads even if the bundle is unsigned, and its key.
BUNDLE_VARIABLE, TRUST_VARIABLE = "KBUILD_CHECK_BUNDLE", "KBUILD_CHECK_TRUST"


@dataclass
class UnitCheck:
    name: str
    kernels: tuple[str, ...]  # mangled, like `executed`
    executed: set[str] = field(default_factory=set)
    ptx: set[str] = field(default_factory=set)
    calls: int = 0
    compared: list[str] = field(default_factory=list)  # exports, each with all its outputs
    failed: bool = False

    @property
    def never_ran(self) -> list[str]:
        return sorted(demangle(set(self.kernels) - self.executed).values())

    def add(self, launched: Iterable[Executed]) -> None:
        for each in launched:
            if each.symbol in self.kernels:
                self.executed.add(each.symbol)
                self.ptx.add(Arch.from_name(each.target).ptx_name)


@dataclass
class CheckResult:
    gpu: str
    seed: int
    units: list[UnitCheck]
    errors: list[KbuildError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was left unchecked

    @property
    def findings(self) -> list[Finding]:
        kinds = (KernelFault, KernelError, WrongResult)
        return [_as_finding(each) for each in self.errors if isinstance(each, kinds)]

    def require_clean(self) -> None:
        """Raises the first error, whose `others` are the rest."""
        if self.errors:
            self.errors[0].others = tuple(self.errors[1:])
            raise self.errors[0]

    def records(self, bundle: SoundBundle) -> tuple[CheckRecord, ...]:
        """The bundle's, after this check. A unit that failed loses the one that it had."""
        records = {each.unit: each for each in bundle.statement.checks}
        digests = {unit.name: unit.manifest.sha256 for unit in bundle.units}
        for unit in self.units:
            if unit.failed:
                records.pop(unit.name, None)
            elif unit.executed:
                records[unit.name] = CheckRecord(
                    unit=unit.name,
                    sha256=digests[unit.name],
                    gpu=self.gpu,
                    ptx=tuple(sorted(unit.ptx)),
                    seed=self.seed,
                    kernels=len(unit.kernels),
                    executed=tuple(sorted(unit.executed)),
                    compared=tuple(sorted(unit.compared)),
                )
        return tuple(records[name] for name in sorted(records))


def check_calls(
    bundle: SoundBundle,
    units: Sequence[CheckedUnit],
    recipe: Recipe | None,
    settings: RunSettings,
    timeout: float = DEFAULT_TIMEOUT,
    announce: Callable[[str], None] = lambda _: None,
) -> CheckResult:
    """`recipe` has these units as they were built, or none of them."""
    result = _begin(units, settings)
    with _copy_of(bundle) as folder:
        for unit, check in zip(units, result.units, strict=True):
            manifest = unit.manifest
            if undeclared := [name for name in manifest.exports if name not in manifest.calls]:
                result.notes.append(
                    f"{unit.name} does not declare {', '.join(undeclared)}: "
                    "check that with `kbuild check BUNDLE -- COMMAND`"
                )
            in_recipe = recipe.units.get(unit.name) if recipe else None
            calls = in_recipe.call_records if in_recipe else {}
            for export, signature in () if check.failed else manifest.calls.items():
                announce(f"checking {export}")
                with session(settings) as running:
                    job = Assignment(
                        manifest=manifest,
                        library=str(folder / manifest.library),
                        export=export,
                        call=calls.get(export) or Call(signature=signature),
                        recipe=str(recipe.path) if recipe else "",
                        seed=settings.seed,
                        journal=str(running.journal),
                    )
                    errors = _call(job, running.environment, timeout, check, result.notes)
                    report = running.report()
                # Those that the worker did not live to claim.
                errors[:0] = (fault_of(each, export) for each in report.findings)
                check.add(report.executed)
                check.failed |= bool(errors)
                result.errors += errors

    # A CPU's fallback does not make up for kernels that never ran.
    counting = [each for each in result.units if each.kernels] or result.units
    if not any(each.executed if each.kernels else each.calls for each in counting):
        if any(each.calls for each in counting):
            _refuse_nothing(result, "no call launched a kernel; add `examples` that do")
        names = {each.name for each in counting}
        if any(unit.manifest.calls for unit in units if unit.name in names):
            _refuse_nothing(result, "`inputs` skipped or failed every call")
        way_out = "declare them under `calls` in the recipe, or give `-- COMMAND` that calls them"
        _refuse_nothing(result, f"no export of {', '.join(sorted(names))} is declared; {way_out}")
    return result


def check_command(
    bundle: SoundBundle,
    units: Sequence[CheckedUnit],
    command: Sequence[str | os.PathLike[str]],
    settings: RunSettings,
    timeout: float | None = None,
    stdout: int | None = None,
) -> CheckResult:
    """A launch counts for a unit only if it came from a file with that unit's very bytes."""
    result = _begin(units, settings)
    with _copy_of(bundle) as folder:
        key = parse_signing_key(generate_private_pem(), "a new key")
        (folder / ATTESTATION).write_bytes(bundle.envelope.signed([key]).encode())
        (public := folder.with_name("check.pub.pem")).write_bytes(key.public_pem)
        report = run_command(
            command,
            replace(settings, watched=str(folder)),
            environment=dict(os.environ)
            | {BUNDLE_VARIABLE: str(folder), TRUST_VARIABLE: str(public)},
            stdout=stdout,
            timeout=timeout,
        )
    errors: list[KbuildError] = [*map(fault_of, report.findings)]
    if report.command_status:
        errors.append(CommandFailed(shlex.join(map(str, command)), report.command_status))
    if report.timed_out:
        result.notes.append(f"the command did not end in {timeout:g} s, and was stopped")
    for check in result.units:
        check.add(each for each in report.executed if each.library == library_name(check.name))
        # Any kernel may be to blame for what another one trips over.
        check.failed |= bool(errors and check.executed)
    result.errors += errors
    if not any(each.executed for each in result.units):
        others = "; those that it launched are of another build" if report.executed else ""
        _refuse_nothing(result, f"the command launched no kernel of this bundle{others}")
    return result


def _begin(units: Sequence[CheckedUnit], settings: RunSettings) -> CheckResult:
    result = CheckResult(settings.gpu.name, settings.seed, [])
    for unit in units:
        names = {name for _, name, _ in iter_kernels(unit.library, unit.manifest.library)}
        check = UnitCheck(unit.name, tuple(sorted(n for n in names if not CUB_PROBE.match(n))))
        if reason := _lack_of_ptx(unit, settings):
            check.failed = True
            result.errors.append(KernelFault("Unsupported", reason))
        result.units.append(check)
    return result


def _lack_of_ptx(unit: CheckedUnit, settings: RunSettings) -> str | None:
    gpu, images = Arch(settings.gpu.capability), unit.binary.images
    ptx = [Arch.from_name(image.arch) for image in images if image.kind == "ptx"]
    linked = (each for each in unit.binary.containers if each.linkage == "linked")
    if any(
        all(image.kind == "sass" for image in each.images) and each.has_kernels for each in linked
    ):
        return f"unit {unit.name} has no PTX, since the link of relocatable code keeps none"
    if not unit.has_gpu_code or any(arch.ptx_runs_on(gpu) for arch in ptx):
        return None
    # The virtual GPU knows sm_80's instructions best, and every later GPU runs them.
    wanted = Arch(min(gpu.number, 80))
    other_gpu = f", or check it with `--gpu {Arch(min(ptx).number).dotted}`" if ptx else ""
    return (
        f"unit {unit.name} has no PTX for {settings.gpu.name}, only "
        f"{', '.join(map(str, images)) or 'code that cannot be read'}; "
        f"add `--arch {wanted.dotted}+PTX` to its build{other_gpu}"
    )


def _call(
    job: Assignment,
    environment: Mapping[str, str],
    timeout: float,
    check: UnitCheck,
    notes: list[str],
) -> list[KbuildError]:
    errors, compared, earlier_calls = [], set[str](), check.calls
    for event in jobs.events_of(job, environment, timeout):
        match event:
            case Called():
                check.calls += 1
            case Compared(outputs):
                compared.update(outputs)
            case Noted(text):
                notes.append(f"{job.export}: {text}")
            case Failed():
                errors.append(event.error)
    left = [each.name for each in parse(job.call.signature).outputs if each.name not in compared]
    if not job.call.reference:
        notes.append(f"{job.export} has no reference, so nothing was compared")
    elif not left:
        check.compared.append(job.export)
    elif not errors and check.calls > earlier_calls:
        notes.append(
            f"{job.export}: its reference gave no {', '.join(left)}, which was not compared"
        )
    return errors


def _refuse_nothing(result: CheckResult, reason: str) -> None:
    if not result.errors:
        result.errors.append(NothingChecked(reason))


def _as_finding(error: KbuildError) -> Finding:
    if isinstance(error, KernelFault):
        return Finding(error.kind, error.kernel, error.file, error.line, error.reason)
    return Finding(error.kind, None, None, None, str(error))


@contextmanager
def _copy_of(bundle: SoundBundle) -> Iterator[Path]:
    """The bytes that were hashed, whatever becomes of the bundle meanwhile."""
    with tempfile.TemporaryDirectory(prefix="kbuild-check-") as scratch:
        folder = Path(scratch, "bundle").absolute()
        for name, data in bundle.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        yield folder
