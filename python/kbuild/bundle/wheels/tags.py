"""What the platform tags of a wheel promise, against the libraries in it."""

import re
from collections.abc import Iterable, Sequence

from kbuild.bundle.wheels.platform_tag import POLICIES
from kbuild.targets.floors import floors, floors_above

MATCH_THE_TAG = "use a wheel whose libraries match its tag"

_LINUX = re.compile(r"(linux|(?:many|musl)linux_[0-9]{1,4}_[0-9]{1,4}|manylinux[0-9]{1,4})_(\w+)")
_OLD_NAMES = {"1": "_2_5", "2010": "_2_12", "2014": "_2_17"}  # from PEP 600
_PARTS_OF_A_NAME = 5  # name, version and three tags


def platforms_in_name(file_name: str) -> tuple[str, ...]:
    """Installers choose by these. A name that is no wheel's promises nothing."""
    parts = file_name.removesuffix(".whl").split("-")
    is_wheel = file_name.endswith(".whl") and len(parts) >= _PARTS_OF_A_NAME
    return tuple(parts[-1].lower().split(".")) if is_wheel else ()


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
            newest = POLICIES.get(machine, {}).get(glibc, (glibc.replace("_", "."),))
            allowed = dict(zip(("GLIBC", "GLIBCXX", "CXXABI"), newest, strict=False))
            if above := floors_above(needed, allowed):
                needs = " and ".join(f"{family}_{needed[family]}" for family in above)
                broken[glibc] = f"it needs {needs}, more than its wheel's tag {platform} promises"
    return list(broken.values())
