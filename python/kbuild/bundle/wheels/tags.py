"""Platform tags: which one libraries earn, and whether they keep what a wheel's tags promise."""

import functools
import itertools
import json
import re
from collections.abc import Iterable, Sequence

from kbuild.binary.library import Library
from kbuild.bundle.manifest import Manifest
from kbuild.bundle.wheels.cuda_wheels import is_of_the_driver, wheels_of
from kbuild.targets.floors import floors, floors_above

MATCH_THE_TAG = "use a wheel whose libraries match its tag"

_LINUX = re.compile(r"(linux|(?:many|musl)linux_[0-9]{1,4}_[0-9]{1,4}|manylinux[0-9]{1,4})_(\w+)")
_NUMBERED = re.compile(r"[0-9]{1,6}(\.[0-9]{1,6})*")
_OLD_NAMES = {"1": "_2_5", "2010": "_2_12", "2014": "_2_17"}  # from PEP 600
_ENDING = re.compile(r"( ?\([0-9]+\))?\.whl\Z")  # a browser numbers a second download
_PARTS_OF_A_NAME = 5  # name, version and three tags

_FAMILIES = ("GLIBC", "GLIBCXX", "CXXABI", "GCC")
_OLDEST_GLIBC = (2, 17)  # which the CUDA runtime itself needs
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)\.so\.\d+|ld-linux.*")
# NVIDIA's libraries whose wheels kbuild does not know, and `--requires` names.
_OTHER_CUDA_LIBRARY = re.compile(r"lib(cublas|cufft|cusolver|cutensor|nccl|nv)\w*\.so[.\d]*")


@functools.cache
def policies(machine: str) -> dict[str, dict[str, str]]:
    """By glibc, such as "2_28" and the oldest first, the newest symbol version of each family."""
    from importlib import resources  # only a wheel pays for it

    table = resources.files("auditwheel") / "policy" / "manylinux-policy.json"
    ceilings = {}
    for policy in sorted(json.loads(table.read_bytes()), key=lambda each: -each["priority"]):
        if allowed := policy["symbol_versions"].get(machine):
            ceilings[policy["name"].removeprefix("manylinux_")] = {
                family: max(filter(_NUMBERED.fullmatch, allowed[family]), key=_numbers)
                for family in _FAMILIES
            }
    return ceilings


def platforms_in_name(file_name: str) -> tuple[str, ...]:
    """Installers choose by these. A name that is no wheel's promises nothing."""
    tags = _tags_in_name(file_name)
    return tuple(tags[-1].lower().split(".")) if tags else ()


def python_in_name(file_name: str) -> str:
    """Such as `cp39-abi3`, or nothing."""
    return "-".join(_tags_in_name(file_name)[:2])


def installs_on_python(python_tags: str, release: str) -> bool:
    """Of a CPython, such as 3.12, or 3.13t where it is free-threaded."""
    from packaging import tags

    version, abi = (3, int(release[2:].rstrip("t"))), f"cp{release.replace('.', '')}"
    taken = {
        *tags.cpython_tags(version, [abi], ["any"]),
        *tags.compatible_tags(version, abi.rstrip("t"), ["any"]),
    }
    pairs = itertools.product(*(each.split(".") for each in python_tags.split("-")))
    return any(tags.Tag(python, its_abi, "any") in taken for python, its_abi in pairs)


def installs_on_glibc(platforms: Sequence[str], machine: str, glibc: tuple[int, ...]) -> bool:
    hosts = oldest_hosts(platforms)
    kinds = ("any", f"linux_{machine}", f"manylinux_{machine}")
    return any(hosts[kind] <= glibc for kind in kinds if kind in hosts)


def wrong_platform(platforms: Sequence[str], machine: str) -> str | None:
    """Why a library for this processor loads nowhere that the wheel installs."""
    machines = {linux[2] for platform in platforms if (linux := _LINUX.match(platform))}
    if not platforms or "any" in platforms or machine in machines:
        return None
    return f"it is for Linux on {machine}, and its wheel installs only on {', '.join(platforms)}"


def broken_promises(
    platforms: Iterable[str], machine: str, symbol_versions: Iterable[str]
) -> list[str]:
    """One sentence for each tag that is older than a library's floors."""
    needed = floors(symbol_versions)
    broken = {}
    for platform in platforms:
        system = linux[1] if (linux := _LINUX.match(platform)) else ""
        if system.startswith("musllinux") and "GLIBC" in needed:
            broken[system] = f"it needs glibc, and its wheel's tag {platform} promises musl"
        elif system.startswith("manylinux"):
            suffix = system.removeprefix("manylinux")
            glibc = _OLD_NAMES.get(suffix, suffix).lstrip("_")
            allowed = policies(machine).get(glibc, {"GLIBC": glibc.replace("_", ".")})
            if above := floors_above(needed, allowed):
                needs = " and ".join(f"{family}_{needed[family]}" for family in above)
                broken[glibc] = f"it needs {needs}, more than its wheel's tag {platform} promises"
    return list(broken.values())


def platform_tag(binaries: Sequence[Manifest | Library], also: Iterable[str] = ()) -> str:
    """The oldest manylinux tag that allows these and the versions in `also`, or else `linux_`."""
    machine = binaries[0].machine
    needed = {library for binary in binaries for library in binary.needed}
    versions = {*also, *(version for binary in binaries for version in binary.symbol_versions)}
    if all(is_system_library(name) or is_nvidias(name) for name in needed):
        for policy, ceilings in policies(machine).items():
            fits = all(_is_allowed(version, ceilings) for version in versions)
            if fits and _numbers(policy.replace("_", ".")) >= _OLDEST_GLIBC:
                return f"manylinux_{policy}_{machine}"
    return f"linux_{machine}"


def oldest_versions(machine: str) -> dict[str, str]:
    """The symbol versions that every host of the CUDA runtime has."""
    return policies(machine).get("_".join(map(str, _OLDEST_GLIBC)), {})


def oldest_hosts(platforms: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """For each kind of host that these tags serve, the oldest C library that will do."""
    hosts: dict[str, tuple[int, ...]] = {}
    for platform in platforms:
        host, oldest = platform, _numbers("0")
        if (linux := _LINUX.match(platform)) and linux[1] != "linux":
            family, suffix = linux[1].split("linux")
            host = f"{family}linux_{linux[2]}"
            oldest = _numbers(_OLD_NAMES.get(suffix, suffix).lstrip("_").replace("_", "."))
        hosts[host] = min(hosts.get(host, oldest), oldest)
    return hosts


def is_system_library(soname: str) -> bool:
    return bool(_SYSTEM_LIBRARY.fullmatch(soname))


def is_nvidias(soname: str) -> bool:
    """These come with the driver or in wheels of their own: auditwheel's `--exclude`."""
    in_a_wheel = wheels_of(soname) or _OTHER_CUDA_LIBRARY.fullmatch(soname)
    return bool(in_a_wheel) or is_of_the_driver(soname)


def _tags_in_name(file_name: str) -> list[str]:
    parts = _ENDING.sub("", file_name).split("-")
    return parts[-3:] if file_name.endswith(".whl") and len(parts) >= _PARTS_OF_A_NAME else []


def _is_allowed(symbol_version: str, ceilings: dict[str, str]) -> bool:
    family, _, version = symbol_version.replace("ABI_DT_RELR", "2.36").partition("_")
    if family not in ceilings:
        return True
    return bool(_NUMBERED.fullmatch(version)) and (_numbers(version) <= _numbers(ceilings[family]))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
