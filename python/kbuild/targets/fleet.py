"""The fewest architectures whose SASS runs on every GPU of a fleet."""

from collections.abc import Callable, Iterable

from kbuild.errors import InvalidTarget, UnsupportedTarget
from kbuild.targets.arch import Arch, Target
from kbuild.targets.arch_list import check_known
from kbuild.targets.gpus import Driver, Gpu
from kbuild.targets.releases import describe_driver, dotted
from kbuild.targets.table import CAPABILITIES, Version
from kbuild.targets.verdict import Need, too_old


def closest_targets(gpus: Iterable[Gpu], toolkit: Version) -> tuple[Target, ...]:
    """Each GPU's own architecture or, for a toolkit that is older, the last that runs on it."""
    return tuple(sorted({_closest(gpu.arch, toolkit) for gpu in gpus}))


def fewest_targets(
    targets: Iterable[Target], stands_in: Callable[[Arch, Arch], bool]
) -> tuple[Target, ...]:
    """`stands_in(older, newer)`: a build for the older loses nothing on the newer's GPUs."""
    kept: list[Target] = []
    for target in sorted(targets):
        older = (each.arch for each in kept if each.arch.sass_runs_on(target.arch))
        if not any(stands_in(arch, target.arch) for arch in older):
            kept.append(target)
    return tuple(kept)


def check_driver(name: str, gpus: Iterable[Gpu], driver: Driver, toolkit: Version) -> None:
    """Within a major version, SASS loads under any driver that knows the GPU."""
    for gpu in gpus:
        known = CAPABILITIES.get(gpu.arch.number)
        code = Need((toolkit[0], 0), f"code from CUDA {dotted(toolkit)}")
        need = max(code, Need(known.first_cuda, f"an {gpu.arch} GPU")) if known else code
        if need.cuda > driver.cuda:
            remedy = f"upgrade the driver to {describe_driver(need.cuda)} or later"
            if not known or known.first_cuda <= driver.cuda:
                remedy += f", or give --toolkit a CUDA {dotted(driver.cuda)}"
            raise UnsupportedTarget(name, str(gpu), too_old(need, driver), remedy)


def _closest(gpu: Arch, toolkit: Version) -> Target:
    refusals = []
    older = (arch for arch in map(Arch, reversed(CAPABILITIES)) if arch.sass_runs_on(gpu))
    for target in map(Target, (gpu, *older)):
        try:
            check_known([target], toolkit)
        except InvalidTarget as refusal:
            refusals.append(refusal)
        else:
            return target
    raise refusals[0]
