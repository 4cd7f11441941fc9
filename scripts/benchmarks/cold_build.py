"""The default build from an empty cache, and everything that is measured against it."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Context, Cost, Figure, best_of, build_command, cost_of
from kbuild.builder.parallelism import read_capacity
from tests.support.checkpoints import llama_8b_gptq, write_model
from tests.support.shared_cache import redis_server, sccache_server


def measure(context: Context) -> Iterator[Figure]:
    with redis_server() as redis:
        _through_sccache(context, redis, "first-checkout")
        cold = cost_of(*build_command(context, "cold"))
        yield from _of_the_cold_build(context, cold)
        yield from _for_one_model(context, cold)

        second = _through_sccache(context, redis, "second-checkout")
    method = f"{second.wall:.0f} s against {cold.wall:.0f} s"
    yield Figure("second checkout, sccache and Redis / cold", second.wall / cold.wall, method, 0.2)
    for name in ("first-checkout", "second-checkout"):
        bundles = [context.scratch / each / "bundle" for each in ("cold", name)]
        subprocess.run(["diff", "--recursive", "--brief", *bundles], check=True)


def _through_sccache(context: Context, redis: str, name: str) -> Cost:
    for folder in ("manifests", "csrc"):
        shutil.copytree(ROOT / folder, context.scratch / name / folder)
    recipe = context.scratch / name / "manifests/ferrum.toml"
    command, environment = build_command(context, name, "--recipe", recipe, "--launcher", "sccache")
    with sccache_server(redis) as sccache:
        return cost_of(command, environment | sccache.settings)


def _of_the_cold_build(context: Context, cold: Cost) -> Iterator[Figure]:
    cores = read_capacity().jobs
    method = f"{cold.wall:.0f} s, {cold.cpu:.0f} CPU-s, {cores} cores"
    yield Figure("cold build: wall / (CPU / cores)", cold.wall * cores / cold.cpu, method, 1.1)
    yield Figure("cold build: largest process, MB", cold.peak_mb, "peak resident memory", 1000)
    yield Figure("default bundle, MB", _megabytes(context.scratch / "cold/bundle"), "all files")
    again = best_of(5, *build_command(context, "cold"))
    yield Figure("rebuild with nothing changed, s", again.wall, "best of 5", 1)
    yield Figure("rebuild with nothing changed / cold", again.wall / cold.wall, "wall", 1 / 200)


def _for_one_model(context: Context, cold: Cost) -> Iterator[Figure]:
    model = write_model(context.scratch / "model", llama_8b_gptq())
    cost = cost_of(*build_command(context, "llama", "--model", model))
    method = f"{cost.cpu:.0f} CPU-s against {cold.cpu:.0f}"
    yield Figure("build for Llama-3.1-8B GPTQ / default build", cost.cpu / cold.cpu, method, 1 / 6)
    yield Figure("its bundle, MB", _megabytes(context.scratch / "llama/bundle"), "all files", 2)


def _megabytes(bundle: Path) -> float:
    return sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file()) / 1e6
