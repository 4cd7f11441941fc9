"""The refusals that come before a unit is linked. Each is an `UnsupportedTarget`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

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


def require_host(
    unit: str,
    machine: str,
    symbol_versions: Iterable[str],
    containers: Sequence[Container],
    host: "Host",
) -> None:
    """A host with no driver passes for GPUs: linking needs none.

    A unit chooses among its embedded code itself, so that counts only where nothing at all runs.
    """
    require_platform(unit, machine, symbol_versions, host)
    hopeless = [gpu for gpu in host.gpus if judge(containers, gpu, host.driver).runs == "no"]
    require_gpus(unit, containers, hopeless, host.driver)
    registered = [one for one in containers if one.linkage != "embedded"]
    require_gpus(unit, registered, host.gpus, host.driver)
    require_driver(unit, registered, host.driver)


def unserved_gpus(host: "Host", check: Callable[["Host"], None]) -> dict[int, list[str]]:
    """By ordinal, why a call there is refused. A machine with no other GPU is refused outright."""
    unserved = {}
    for place, gpu in enumerate(host.gpus):
        try:
            check(replace(host, gpus=(gpu,)))
        except UnsupportedTarget as refusal:
            unserved[gpu.index or place] = list(refusal.facts.values())
    if len(unserved) == len(host.gpus):  # or none at all, which leaves the rest to check
        check(host)
    return unserved


def require_no_torch(unit: str, needed: Iterable[str], torch_symbols: Sequence[str]) -> None:
    if reason := torch_dependency(needed, torch_symbols):
        remedy = "kbuild links no torch, so rebuild the unit without it"
        raise UnsupportedTarget(unit, "this machine", reason, remedy)
