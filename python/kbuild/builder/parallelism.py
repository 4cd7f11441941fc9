"""How many compilers this machine can run at once."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

MEMORY_PER_JOB = 2**30


@dataclass(frozen=True)
class Capacity:
    cores: float
    memory: float  # bytes

    @property
    def jobs(self) -> int:
        return max(1, int(min(math.ceil(self.cores), self.memory / MEMORY_PER_JOB)))


def read_capacity(root: Path = Path("/")) -> Capacity:
    """The tightest of the machine's own figures and its control groups' limits, v1 or v2."""
    cores: list[float] = [len(os.sched_getaffinity(0))]
    available = re.findall(r"MemAvailable:\s*(\d+) kB", _read(root / "proc/meminfo"))
    memory = [math.inf, *(int(kilobytes) * 1024 for kilobytes in available)]
    for group in _control_groups(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            if (limit := _read(group / name)).isdigit():
                memory.append(int(limit))
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if quota := re.fullmatch(
                r"(\d+) (\d+)", " ".join(_read(group / name) for name in names)
            ):
                cores.append(int(quota[1]) / int(quota[2]))
    return Capacity(min(cores), min(memory))


def _control_groups(root: Path) -> list[Path]:
    """This process's groups and all above them, since a parent's limit binds too."""
    groups = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        groups += [root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents)]
    return groups


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
