"""Which CUDA compiler a build takes: --toolkit, --cuda, the installed wheels, or a fetched one."""

from collections.abc import Sequence
from pathlib import Path

from kbuild.builder.compile.plan import Plan
from kbuild.builder.progress import Progress
from kbuild.builder.settings import CompilerSetting
from kbuild.builder.toolchain.compilers import HostToolchain, Toolchain
from kbuild.builder.toolchain.host import find_host_compiler, glibc_of
from kbuild.builder.toolchain.limits import compiler_objection, glibc_clash
from kbuild.builder.toolchain.wheels import (
    PinnedRelease,
    expected_toolkit,
    fetched_toolkit,
    installed_wheels,
    pinned_release,
    pinned_releases,
)
from kbuild.errors import ToolchainError
from kbuild.recipe.model import Recipe, Unit
from kbuild.targets.releases import describe_driver, dotted
from kbuild.targets.table import Version

_ALLOW = "-allow-unsupported-compiler"


def planned_release(asked: CompilerSetting) -> Version:
    """Needs no host compiler and no download. A build may go on to a later release, for glibc."""
    pinned = pinned_release(asked.cuda) if asked.cuda else None
    if asked.toolkit:
        return Toolchain(asked.toolkit).release
    return (pinned or installed_wheels() or pinned_releases()[0]).release


def planned_toolkit(asked: CompilerSetting) -> Path:
    """Where it lies, or will once a build has fetched it."""
    chosen = choose(asked, None)
    return expected_toolkit(chosen) if isinstance(chosen, PinnedRelease) else chosen


def choose(asked: CompilerSetting, glibc: Version | None) -> Path | PinnedRelease:
    """A toolkit that is here, or the release to fetch."""
    if asked.toolkit:
        return asked.toolkit
    if asked.cuda:
        return pinned_release(asked.cuda)
    if (installed := installed_wheels()) and not glibc_clash(installed.root / "include", glibc):
        return installed.root
    return _oldest_for(glibc)


def toolchain_for(
    asked: CompilerSetting, recipe: Recipe, plan: Plan, vendored: Path | None, progress: Progress
) -> Toolchain:
    """Fetched if need be, and refused if it could not compile the plan on this machine."""
    host = find_host_compiler()
    for launcher in host.launchers:
        progress.notice(f"{launcher} in CXX is not used; to compile through it, give --launcher")
    if asked.toolkit and asked.cuda:
        progress.notice(f"--cuda {asked.cuda} is not used, since --toolkit comes first")
    names = {item.unit for item in plan.work_items if item.source.endswith(".cu")}
    cuda_units = [recipe.units[name] for name in names]
    # Only nvcc minds glibc, so C and C++ alone stay with the wheels that are installed.
    glibc = glibc_of(host.path) if cuda_units or not installed_wheels() else None
    chosen = choose(asked, glibc)
    if isinstance(chosen, PinnedRelease):
        if not asked.cuda and all(recipe.units[unit.name].device == "cpu" for unit in plan.units):
            return HostToolchain()
        if cuda_units and not chosen.works_with(glibc):
            raise _too_new(glibc, chosen.release)
        chosen = fetched_toolkit(chosen, vendored, progress)
    tools = Toolchain(chosen)
    if cuda_units:
        _check_host(tools, glibc, cuda_units)
        if not asked.toolkit:
            _tell_of_later_release(tools.release, asked, glibc, progress)
    return tools


def _oldest_for(glibc: Version | None) -> PinnedRelease:
    return next(each for each in pinned_releases() if each.works_with(glibc))


def _check_host(tools: Toolchain, glibc: Version | None, units: Sequence[Unit]) -> None:
    include = tools.target / "include"
    if glibc_clash(include, glibc):
        raise _too_new(glibc, tools.release)
    if all(any(flag.endswith(_ALLOW) for flag in unit.flags) for unit in units):
        return
    if objection := compiler_objection(include, tools.host_compiler):
        raise ToolchainError(
            f"CUDA {dotted(tools.release)} cannot use {tools.host_compiler}, version "
            f"{tools.versions['host_compiler']}: {objection}. Set CXX to a compiler that it "
            "supports, or take a later release with --cuda or --toolkit. At your own risk, "
            f'"{_ALLOW}" in a unit\'s `flags` lifts the check'
        )


def _too_new(glibc: Version | None, release: Version) -> ToolchainError:
    return ToolchainError(
        f"CUDA {dotted(release)} cannot compile against glibc {dotted(glibc or ())}, whose math.h "
        f"clashes with its headers; build with --cuda {dotted(_oldest_for(glibc).release)} "
        "instead, or set CXX to a compiler with an older glibc in its sysroot"
    )


def _tell_of_later_release(
    release: Version, asked: CompilerSetting, glibc: Version | None, progress: Progress
) -> None:
    default = pinned_releases()[0]
    if release <= default.release:
        return
    forced = not asked.cuda and not default.works_with(glibc)
    why = f", since {dotted(default.release)} fails on glibc {dotted(glibc or ())}" * forced
    progress.notice(
        f"compiling with CUDA {dotted(release)}{why}. Its PTX needs {describe_driver(release)}; "
        f"GPUs that --arch names need only {describe_driver(default.release)}"
    )
