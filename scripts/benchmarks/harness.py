"""What a benchmark gets, what it gives back, and how a command is timed."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbuild.api.vendor import vendor
from kbuild.builder.progress import Progress

ROOT = Path(__file__).resolve().parents[2]
KBUILD = (sys.executable, "-m", "kbuild")

# A child's peak memory starts from its parent's, so the parent is a process that holds nothing.
_METER = """
import os, sys, time
silent = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silent)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Context:
    scratch: Path  # empty, and removed afterwards
    downloads: Path  # kept between runs
    bundle: Path  # the built-in recipe's default units
    public_key: Path
    private_key: Path | None = None


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    method: str  # the measurements behind the value
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return too_high or (self.at_least is not None and self.value < self.at_least)


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float  # of the whole process tree
    peak_mb: float  # of its largest process


def cost_of(command: Sequence[object], env: Mapping[str, object] | None = None) -> Cost:
    """Run a command, which must succeed."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    # Installed packages have their bytecode; a checkout should be timed with it too.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    arguments = list(map(str, command))
    metered = [sys.executable, "-IS", "-c", _METER, *arguments]
    done = subprocess.run(metered, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def best_of(runs: int, command: Sequence[object], env: Mapping[str, object] | None = None) -> Cost:
    """The quickest of several runs: the one that the rest of the machine disturbed least."""
    return min((cost_of(command, env) for _ in range(runs)), key=lambda cost: cost.wall)


def vendored_sources(context: Context) -> dict[str, Path]:
    """The built-in recipe's archives, so that no download is timed."""
    return vendor(context.downloads / "sources", "ferrum", None, Progress()).sources


def build_command(
    context: Context, name: str, *options: object
) -> tuple[list[object], dict[str, object]]:
    """The command and the environment of a build with a cache of its own, in `scratch/name`."""
    folder = context.scratch / name
    where = ["--sources", vendored_sources(context)["vllm"].parent, "--out", folder / "bundle"]
    command = [*KBUILD, "build", "--key", context.private_key, *where, *options]
    return command, {"KBUILD_CACHE_DIR": folder / "cache"}
