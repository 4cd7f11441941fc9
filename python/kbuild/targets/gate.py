"""The refusals that come before a unit is linked. Each is an `UnsupportedTarget`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from kbuild.errors import UnsupportedTarget
from kbuild.targets.floors import torch_dependency, unmet_floors
from kbuild.targets.gpu_code import Container
from kbuild.targets.gpus import Driver, Gpu
from kbuild.targets.releases import describe_driver
from kbuild.targets.verdict import driver_floor, judge, too_old

if TYPE_CHECKING:
    from kbuild.targets.host import Host


def require_gpus(
    unit: str,
    containers: Sequence[Container],
    gpus: Sequence[Gpu],
    driver: Driver | None = None,
    *,
    no_jit: bool = False,
) -> None:
    """Refuse at the first GPU on which the unit does not wholly run."""
    for gpu in gpus:
        verdict = judge(containers, gpu, driver)
        if not verdict.ok:
            raise UnsupportedTarget(unit, str(gpu), verdict.reason, verdict.remedy)
        if no_jit and verdict.runs == "jit":
            raise UnsupportedTarget(unit, f"{gpu} without JIT", verdict.reason, verdict.remedy)


def require_driver(unit: str, containers: Sequence[Container], driver: Driver | None) -> None:
    """Refuse a driver that is too old for the unit on any GPU."""
    if driver and (need := driver_floor(containers)) and need.cuda > driver.cuda:
        remedy = f"upgrade the driver to {describe_driver(need.cuda)} or later"
        raise UnsupportedTarget(unit, "this driver", too_old(need, driver), remedy)


def require_platform(unit: str, machine: str, symbol_versions: Iterable[str], host: "Host") -> None:
    """Refuse a unit for another processor, or for a newer glibc or libstdc++ than the host's."""
    if machine != host.machine:
        reason = f"it was built for {machine}, and this is {host.machine}"
        raise UnsupportedTarget(unit, "this machine", reason, f"use a build for {host.machine}")
    if unmet := unmet_floors(symbol_versions, host.provided):
        remedy = "build it on a system as old as this one, or run it on a newer one"
        raise UnsupportedTarget(unit, "this machine", "; ".join(unmet), remedy)


def require_no_torch(unit: str, needed: Iterable[str], torch_symbols: Sequence[str]) -> None:
    if reason := torch_dependency(needed, torch_symbols):
        remedy = "kbuild links no torch, so rebuild the unit without it"
        raise UnsupportedTarget(unit, "this machine", reason, remedy)
