"""From one library's bytes to its report."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from kbuild.binary.images import iter_kernels, kernel_names, stub_kernels
from kbuild.binary.library import Buffer, Library, read_containers, read_library
from kbuild.binary.limits import blaming
from kbuild.binary.linking import Needs
from kbuild.binary.segments import read_host_file
from kbuild.inspection.report import GpuVerdict, Kernel, KernelImage, LibraryReport
from kbuild.inspection.sources import Found, is_library_name
from kbuild.targets.floors import floors, is_torch_symbol, torch_dependency
from kbuild.targets.gpu_code import Image, merge_alike
from kbuild.targets.gpus import Driver, Gpu, common_gpus
from kbuild.targets.verdict import (
    Verdict,
    images_taken,
    judge,
    stranded_containers,
    wrong_processor,
)


def examine(
    found: Found, gpus: Sequence[Gpu], driver: Driver | None, with_kernels: bool
) -> LibraryReport:
    library = read_library(found.data, found.path, found.stored)
    containers = library.containers
    verdicts, matrix = [], []
    if any(container.has_kernels for container in containers):
        verdicts = [_in_detail(found, library, gpu, driver) for gpu in gpus]
        if not gpus:
            matrix = [_in_brief(found, library, gpu, driver) for gpu in common_gpus()]
    return LibraryReport(
        path=found.path,
        soname=library.soname,
        machine=library.machine,
        toolkit=library.toolkit,
        exports=tuple(dict.fromkeys(export.name for export in library.exports)),
        needed=library.needed,
        floors=floors(library.symbol_versions),
        torch=torch_dependency(library.needed, library.torch_symbols),
        images=_images(library, relocatable=False),
        relocatable_images=_images(library, relocatable=True),
        opaque_images=library.opaque_images,
        containers=containers,
        verdicts=tuple(verdicts),
        matrix=tuple(matrix),
        kernels=_kernels(found) if with_kernels else None,
        warnings=_against_its_tags(found, library),
    )


def outline(path: str, needs: Needs) -> LibraryReport:
    """What the dynamic tables alone tell."""
    symbols = {reference.name.decode(errors="replace") for reference in needs.references}
    return LibraryReport(
        path=path,
        soname=needs.soname,
        machine=needs.machine,
        toolkit=None,
        exports=(),
        needed=needs.libraries,
        floors=floors(version.name for version in needs.versions),
        torch=torch_dependency(needs.libraries, list(filter(is_torch_symbol, symbols))),
        images=(),
        relocatable_images=(),
        opaque_images=0,
        containers=(),
        verdicts=(),
        matrix=(),
        kernels=None,
    )


def with_gpu_verdicts(
    outlined: LibraryReport, data: Buffer, gpus: Sequence[Gpu], driver: Driver | None
) -> LibraryReport:
    """It names no export and no kernel: an environment has hundreds of thousands."""
    with blaming(outlined.path):
        each, opaque_images = read_containers(read_host_file(memoryview(data)))
    containers, verdicts = merge_alike(each), []
    for gpu in gpus if any(container.has_kernels for container in containers) else ():
        verdict = wrong_processor(outlined.machine, gpu) or judge(containers, gpu, driver)
        verdicts.append(GpuVerdict(gpu=str(gpu), **asdict(verdict)))
    return replace(
        outlined, containers=containers, opaque_images=opaque_images, verdicts=tuple(verdicts)
    )


def _images(library: Library, relocatable: bool) -> tuple[Image, ...]:
    return tuple(
        image
        for container in library.each_container
        if (container.linkage == "relocatable") == relocatable
        for image in container.images
    )


def _host_verdict(found: Found, library: Library, gpu: Gpu) -> Verdict | None:
    """The `no` that holds whatever the GPU code is."""
    if is_library_name(found.path) and not library.is_library:
        return Verdict("no", "it is not a library that dlopen takes", "link it with -shared")
    if found.platforms:
        from kbuild.bundle.wheels.tags import MATCH_THE_TAG, wrong_platform

        if reason := wrong_platform(found.platforms, library.machine):
            return Verdict("no", reason, MATCH_THE_TAG)
    return wrong_processor(library.machine, gpu)


def _in_brief(found: Found, library: Library, gpu: Gpu, driver: Driver | None) -> GpuVerdict:
    verdict = _host_verdict(found, library, gpu) or judge(library.containers, gpu, driver)
    return GpuVerdict(gpu=str(gpu), **asdict(verdict))


def _in_detail(found: Found, library: Library, gpu: Gpu, driver: Driver | None) -> GpuVerdict:
    verdict = _in_brief(found, library, gpu, driver)
    if verdict.runs == "no":
        return verdict
    if verdict.runs == "partly":
        verdict = replace(verdict, missing_kernels=_missing_kernels(found, library, gpu, driver))
    taken = images_taken(library.each_container, gpu, driver)
    images = [taken.get(container) for container in library.each_container]
    return replace(verdict, stub_kernels=stub_kernels(found.data, found.path, images, found.stored))


def _missing_kernels(
    found: Found, library: Library, gpu: Gpu, driver: Driver | None
) -> tuple[str, ...]:
    from kbuild.binary.demangle import demangle

    stranded = set(stranded_containers(library.each_container, gpu, driver))
    indices = {index for index, one in enumerate(library.each_container) if one in stranded}
    names = kernel_names(found.data, found.path, indices, found.stored)
    return tuple(sorted(demangle(names).values()))


def _against_its_tags(found: Found, library: Library) -> tuple[str, ...]:
    if not found.platforms:
        return ()
    from kbuild.bundle.wheels.tags import broken_promises, wrong_platform

    if reason := wrong_platform(found.platforms, library.machine):
        return (reason,)
    return tuple(broken_promises(found.platforms, library.machine, library.symbol_versions))


def _kernels(found: Found) -> tuple[Kernel, ...]:
    from kbuild.binary.demangle import demangle

    # A template kernel may stand in several containers; the inner dict keeps one of equal rows.
    by_name: dict[str, dict[KernelImage, None]] = {}
    for image, mangled, resources in iter_kernels(found.data, found.path, found.stored):
        row = KernelImage(
            kind=image.kind,
            arch=image.arch,
            registers=resources.registers,
            stack=resources.stack,
            shared=resources.shared,
            parameters=resources.parameters,
        )
        by_name.setdefault(mangled, {})[row] = None
    names = demangle(by_name)
    kernels = (Kernel(names[mangled], mangled, tuple(rows)) for mangled, rows in by_name.items())
    return tuple(sorted(kernels, key=lambda kernel: kernel.name))
