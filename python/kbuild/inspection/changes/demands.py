"""Where a library runs: the GPUs that it serves, and what it needs of the host."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from kbuild.binary.digests.parts import with_stable_names
from kbuild.binary.images import CUB_PROBE, kernel_names
from kbuild.bundle.wheels.cuda_wheels import is_of_the_driver
from kbuild.bundle.wheels.tags import (
    installs_on_python,
    is_system_library,
    oldest_hosts,
    oldest_versions,
    platforms_in_name,
    python_in_name,
)
from kbuild.inspection.changes.interface import differing
from kbuild.inspection.changes.report import Change
from kbuild.inspection.changes.sides import Binary, Side, without_hash
from kbuild.targets.arch import Arch
from kbuild.targets.floors import floors
from kbuild.targets.gpus import Gpu
from kbuild.targets.table import CAPABILITIES
from kbuild.targets.verdict import Verdict, judge, stranded_containers, wrong_processor

_GPUS = {str(Arch(number)): Gpu(Arch(number)) for number in CAPABILITIES}
_GPUS["later GPUs"] = Gpu(Arch(max(CAPABILITIES) // 10 * 10 + 10))  # which only PTX reaches
_SERVED = {"no": 0, "partly": 1, "jit": 2, "yes": 2}

_PYTHONS = [f"3.{minor}" for minor in range(8, 30)] + [f"3.{minor}t" for minor in range(13, 30)]

_VERSION = re.compile(r"(.+?)_([0-9]{1,6}(?:\.[0-9]{1,6}){0,4})")
_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
_PYTHON = re.compile(r"\.((?:cpython-|pypy)[0-9a-z]+|abi3)[\w-]*\.so\Z")


def gpu_changes(old: Binary | None, new: Binary | None) -> Iterator[Change]:
    """Its images, each GPU's verdict, and the driver that a GPU needs."""
    images = [binary.images if binary else [] for binary in (old, new)]
    if images[0] != images[1]:
        yield Change("arch", "images", images[0] or None, images[1] or None)
    before, after = _verdicts(old), _verdicts(new)
    kernels = cache(_kernels_in)
    drivers: dict[tuple[str, str], list[str]] = {}
    for name, gpu in _GPUS.items():
        was, now = before[name], after[name]
        if was.runs != now.runs:
            yield Change("arch", name, was.runs, now.runs, _SERVED[now.runs] < _SERVED[was.runs])
        elif old and new and now.runs == "partly" and _strands_more(old, new, gpu, kernels):
            yield Change("arch", name, was.runs, "partly, with fewer kernels", breaking=True)
        if was.needs_cuda and now.needs_cuda and was.needs_cuda != now.needs_cuda:
            drivers.setdefault((was.needs_cuda, now.needs_cuda), []).append(name)
    for (oldest, newest), names in drivers.items():
        rises = _numbers(newest) > _numbers(oldest)
        yield Change("needs", f"driver for {', '.join(names)}", oldest, newest, rises)


def host_changes(old: Binary | None, new: Binary, sides: tuple[Side, Side]) -> Iterator[Change]:
    """A library that is new is held to what those of OLD needed together."""
    olds, machine = [old] if old else sides[0].binaries, new.library.machine
    if machine not in (machines := sorted({binary.library.machine for binary in olds})):
        yield Change("needs", "machine", machines[0], machine, breaking=True)

    needed = _needed([new], sides[1])
    for name, was, now in differing(_needed(olds, sides[0]), needed):
        if old or now:
            yield Change("needs", name, was, now, now == "needed" and not is_system_library(name))

    for name, folder in _reached(old, sides[0]).items() if old else ():
        if needed.get(name) == "carried" and name not in _reached(new, sides[1]):
            yield Change("needs", f"run path to {name}", folder, None, breaking=True)

    if old and (lost := _lost_ways_out(old, new, sides[0])):
        foreign = (name for name, how in needed.items() if how == "needed")
        if not all(is_system_library(name) or is_of_the_driver(name) for name in foreign):
            yield Change("needs", "run path to other packages", lost, None, breaking=True)

    if new.needs.executable_stack and not any(one.needs.executable_stack for one in olds):
        yield Change("needs", "executable stack", None, "needed", breaking=True)

    everywhere = oldest_versions(machine)
    for family, was, now in differing(_versions(olds, sides[0]), _versions([new], sides[1])):
        had = max(_numbers(was), _numbers(everywhere.get(family)))
        if old or _numbers(now) > _numbers(was):
            yield Change("needs", family, was, now, breaking=_numbers(now) > had)

    # Which torch has a symbol cannot be told from here, so one more may take a newer torch.
    used = {symbol for binary in olds for symbol in binary.library.torch_symbols}
    uses = set(new.library.torch_symbols)
    gone, added = sorted(used - uses) if old else [], sorted(uses - used)
    if gone or added:
        yield Change("needs", "torch symbols", gone or None, added or None, breaking=bool(added))

    if old and (was := _python(old)) != (now := _python(new)):
        takes_abi3 = not (was and (was.startswith("pypy") or was.endswith("t")))
        kept = now is None or (now == "abi3" and takes_abi3)
        yield Change("needs", "python", was, now, breaking=not kept)


def tag_changes(old: str, new: str) -> Iterator[Change]:
    """Of two wheels' names, by which an installer chooses."""
    yield from _platform_changes(platforms_in_name(old), platforms_in_name(new))
    was, now = python_in_name(old), python_in_name(new)
    if was and now and was != now:
        served = [release for release in _PYTHONS if installs_on_python(was, release)]
        kept = served and all(installs_on_python(now, release) for release in served)
        yield Change("needs", "python tag", was, now, breaking=not kept)


def _platform_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[Change]:
    if old and new and set(old) != set(new):
        hosts = oldest_hosts(new)
        kept = all(
            host in hosts and hosts[host] <= oldest for host, oldest in oldest_hosts(old).items()
        )
        breaking = "any" not in new and not kept
        yield Change("needs", "platform", ".".join(old), ".".join(new), breaking)


def _verdicts(binary: Binary | None) -> dict[str, Verdict]:
    containers = binary.library.containers if binary else ()
    if not binary or not any(container.has_kernels for container in containers):
        return dict.fromkeys(_GPUS, Verdict("no", "it has no kernels"))
    return {
        name: wrong_processor(binary.library.machine, gpu) or judge(containers, gpu)
        for name, gpu in _GPUS.items()
    }


def _strands_more(
    old: Binary, new: Binary, gpu: Gpu, kernels: Callable[[Binary, frozenset[int]], set[bytes]]
) -> bool:
    """Whether a kernel that ran on this GPU is still there, and no longer does."""

    def stranded(binary: Binary) -> frozenset[int]:
        containers = binary.library.each_container
        lacking = set(stranded_containers(containers, gpu, None))
        return frozenset(index for index, one in enumerate(containers) if one in lacking)

    served = frozenset(range(len(old.library.each_container))) - stranded(old)
    newly = kernels(new, stranded(new)) - kernels(old, stranded(old))
    return bool(newly and newly & kernels(old, served))


def _kernels_in(binary: Binary, containers: frozenset[int]) -> set[bytes]:
    names = kernel_names(binary.found.data, binary.path, containers, binary.found.stored)
    return {with_stable_names(name.encode()) for name in names if not CUB_PROBE.match(name)}


def _needed(binaries: Iterable[Binary], side: Side) -> dict[str, str]:
    carried = {one.library.soname or posixpath.basename(one.path) for one in side.binaries}
    return {
        without_hash(name): "carried" if name in carried else "needed"
        for binary in binaries
        for name in binary.library.needed
    }


def _reached(binary: Binary, side: Side) -> dict[str, str]:
    """The libraries of its own side that its run path leads to, each with that folder."""
    return {
        without_hash(name): folder
        for folder in _run_path(binary)
        for name in binary.library.needed
        if _expanded(f"{folder}/{name}", binary) in side.places
    }


def _lost_ways_out(old: Binary, new: Binary, side: Side) -> list[str]:
    """Folders beside OLD that hold none of its own libraries, such as those of NVIDIA's wheels."""
    installed = new if old.found.stored and new.found.stored else old
    kept = {_expanded(folder, installed) for folder in _run_path(new)}
    inward = _reached(old, side).values()
    outward = (one for one in _run_path(old) if _ORIGIN.match(one) and one not in inward)
    return [folder for folder in outward if _expanded(folder, old) not in kept]


def _run_path(binary: Binary) -> list[str]:
    return (binary.needs.runpath or binary.needs.rpath or "").split(":")


def _expanded(path: str, binary: Binary) -> str:
    origin = posixpath.join(".", posixpath.dirname(binary.place))
    return posixpath.normpath(_ORIGIN.sub(lambda _: origin, path))


def _versions(binaries: Iterable[Binary], side: Side) -> dict[str, str]:
    """The highest of each family of symbol versions, of those that the side does not bring."""
    needed = {name for binary in binaries for name in binary.library.symbol_versions}
    names = sorted(needed - side.exported)  # a linker exports each version that it defines
    numbered = [(match[1], match[2]) for match in map(_VERSION.fullmatch, names) if match]
    return dict(sorted(numbered, key=lambda pair: _numbers(pair[1]))) | floors(names)


def _python(binary: Binary) -> str | None:
    return tag[1] if (tag := _PYTHON.search(binary.path)) else None


def _numbers(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, version.split("."))) if version else ()
