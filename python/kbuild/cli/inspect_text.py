"""An inspection, laid out for people."""

import textwrap
from collections.abc import Iterator, Sequence

from kbuild.cli.common import counted, table
from kbuild.inspection.report import GpuVerdict, Inspection, Kernel, LibraryReport
from kbuild.targets.arch import Arch
from kbuild.targets.gpu_code import Container
from kbuild.targets.releases import describe_driver, undotted

_WIDTH = 100
_EXPORTS_SHOWN, _KERNELS_SHOWN, _SKIPPED_SHOWN, _REASONS_SHOWN = 30, 10, 10, 4
_LINKAGES = {
    "whole": "",
    "linked": "device-linked",
    "relocatable": "relocatable",
    "embedded": "embedded in its data",
}


def describe(inspection: Inspection) -> list[str]:
    lines: list[str] = []
    for library in inspection.libraries:
        lines += [*_library(library, inspection.driver), ""]
        if library.loads:
            lines += [f"  in {inspection.environment}: {_loading(library)}", *_causes(library), ""]
    if inspection.packages and len(inspection.gpus) > 1:
        lines += [*_packages(inspection), ""]
    lines += _skipped(inspection)
    if not any(library.has_kernels for library in inspection.libraries):
        unread = inspection.skipped or any(one.opaque_images for one in inspection.libraries)
        where = " in what was read" if unread else ""
        lines.append(f"No GPU code to judge: no CUDA kernels were found{where}.")
    elif inspection.driver is None:
        lines.append("A new enough driver is assumed; name yours with --driver.")
    return lines if lines[-1] else lines[:-1]


def describe_environment(inspection: Inspection) -> list[str]:
    """The table comes last, where a terminal still shows it."""
    reasons: dict[tuple[str, str], dict[str, None]] = {}
    for library in inspection.libraries:
        for cause in library.causes:
            reason = cause.reason if library.loads == "no" else f"perhaps: {cause.reason}"
            reasons.setdefault((cause.package, cause.remedy), {})[reason] = None
    lines, last = [], None
    for (package, remedy), its_reasons in sorted(reasons.items()):
        lines += [package] if package != last else []
        lines += [f"  reason   {one}" for one in _first(list(its_reasons), _REASONS_SHOWN)]
        lines, last = [*lines, f"  remedy   {remedy}", ""], package
    lines += _skipped(inspection)
    if not inspection.libraries:
        return [*lines, f"No library in {inspection.environment} is linked to CUDA or torch."]
    lines += _packages(inspection)
    if inspection.gpus and inspection.driver is None:
        lines += ["", "A new enough driver is assumed; name yours with --driver."]
    return lines


def _skipped(inspection: Inspection) -> list[str]:
    skipped = [f"not judged: {one.path}: {one.reason}" for one in inspection.skipped]
    return _first(skipped, _SKIPPED_SHOWN)


def _packages(inspection: Inspection) -> list[str]:
    rows = [
        (
            one.name,
            one.version or "",
            one.libraries,
            one.loads,
            *(r or "-" for r in one.runs.values()),
        )
        for one in inspection.packages
    ]
    return table([("package", "version", "libraries", "loads", *inspection.gpus), *rows])


def _loading(library: LibraryReport) -> str:
    if library.loaded_by:
        return f"loads, as a dependency of {library.loaded_by}"
    return {"yes": "loads", "no": "does not load"}.get(library.loads or "", "may not load")


def _causes(library: LibraryReport) -> Iterator[str]:
    for cause in library.causes:
        yield f"    reason   {cause.reason}"
        yield f"    package  {cause.package}"
        yield f"    remedy   {cause.remedy}"


def _library(library: LibraryReport, driver: str | None) -> Iterator[str]:
    yield library.path
    yield from _field("machine", [library.machine])
    yield from _field("toolkit", [f"CUDA {library.toolkit}"] if library.toolkit else [])
    yield from _field("needs", library.needed)
    yield from _field("floors", [f"{name}_{floor}" for name, floor in library.floors.items()])
    yield from _field("torch", [library.torch] if library.torch else [])
    yield from _field("exports", _first(library.exports, _EXPORTS_SHOWN))
    if library.opaque_images:
        yield from _field("unjudged", [f"{library.opaque_images} images not read as SASS or PTX"])
    for warning in library.warnings:
        yield from _field("warning", [warning])
    if not library.has_kernels:
        yield from _field("GPU code", ["no CUDA kernels found"])
    if library.containers:
        yield ""
    for container in library.containers:
        yield from _container(container)
    if library.kernels:
        yield ""
        yield from _kernels(library.kernels)
    if library.matrix:
        yield ""
        columns = ("GPU", f"runs with {driver}" if driver else "runs", "oldest driver")
        yield from table([columns, *map(_matrix_row, library.matrix)], "  ")
    for verdict in library.verdicts:
        yield ""
        yield from _verdict(verdict, driver)


def _field(label: str, values: Sequence[str]) -> list[str]:
    return textwrap.wrap(
        ", ".join(values),
        _WIDTH,
        initial_indent=f"  {label:<10}",
        subsequent_indent=" " * 12,
        break_long_words=False,
        break_on_hyphens=False,
        expand_tabs=False,
        replace_whitespace=False,
    )


def _first(items: Sequence[str], count: int) -> list[str]:
    more = [f"and {len(items) - count:,} more (--json lists them)"] if len(items) > count else []
    return [*items[:count], *more]


def _container(container: Container) -> Iterator[str]:
    images = sorted(container.images, key=lambda image: Arch.from_name(image.arch))
    traits = (
        counted(container.count, "container"),
        *sorted({image.compression for image in images} - {"none"}),
        _LINKAGES[container.linkage],
        "" if container.has_kernels else "no kernels",
    )
    yield f"  {', '.join(filter(None, traits))}"
    yield from _field("  SASS", [image.arch for image in images if image.kind == "sass"])
    for isa in sorted({image.ptx_version for image in images if image.ptx_version}):
        names = [str(image) for image in images if image.ptx_version == isa]
        yield from _field("  PTX", [*names, f"ISA {isa}"])


def _kernels(kernels: Sequence[Kernel]) -> Iterator[str]:
    for kernel in kernels:
        yield f"  {kernel.name}"
        rows = (
            (
                f"{image.kind.upper()} {image.arch}",
                "" if image.registers is None else f"{image.registers} registers",
                "" if image.stack is None else f"stack {image.stack} B",
                "" if image.shared is None else f"shared {image.shared} B",
                f"parameters {'+'.join(map(str, image.parameters)) or 0} B",
            )
            for image in kernel.images
        )
        yield from table(list(rows), "    ")


def _matrix_row(verdict: GpuVerdict) -> tuple[str, ...]:
    return verdict.gpu, verdict.runs, _oldest_driver(verdict)


def _verdict(verdict: GpuVerdict, driver: str | None) -> Iterator[str]:
    yield f"  {verdict.gpu}{f' with {driver}' if driver else ''}: {verdict.runs}"
    yield f"    reason   {verdict.reason}"
    if verdict.remedy:
        yield f"    remedy   {verdict.remedy}"
    if verdict.needs_cuda:
        yield f"    driver   {_oldest_driver(verdict)} or later"
    yield from (f"    missing  {name}" for name in _first(verdict.missing_kernels, _KERNELS_SHOWN))
    stubs = [f"{stub:<9}{name}" for name, stub in verdict.stub_kernels.items()]
    yield from (f"    {line}" for line in _first(stubs, _KERNELS_SHOWN))


def _oldest_driver(verdict: GpuVerdict) -> str:
    return describe_driver(undotted(verdict.needs_cuda)) if verdict.needs_cuda else ""
