"""Builds a variant of each unit through sccache-dist, kills a server, and compares the bytes."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any
from unittest.mock import patch

import kbuild
from distributed.cluster import Cluster, Running, require_sandbox, running_cluster
from kbuild.api.vendor import vendor
from kbuild.builder.progress import Progress
from kbuild.llm.ferrum import find_recipe

KEPT = Path("build/distributed")  # the logs, the sources and both bundles
JOBS = 4  # so that both servers have work


class Steps(Progress):
    share = 0.0

    def step(self, done: int, total: int, name: str) -> None:
        self.share = done / total
        print(f"[{done}/{total}] {name}", flush=True)


@dataclass(frozen=True)
class Kill:
    share: float  # of the build's steps that were done
    finished: Counter[str]  # jobs, by server
    failed: int


@dataclass(frozen=True)
class Watched:
    kill: Kill | None
    cpu: Counter[str]  # seconds in the servers' sandboxes, by program


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/distributed-build", description=__doc__)
    parser.add_argument("--recipe", default="ferrum", help="default: the built-in one")
    parser.add_argument("--arch", default="8.0+PTX", help="default: %(default)s")
    asked = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left
    units = find_recipe(asked.recipe).units
    variants = [f"{name}:{unit.variants[0].name}" for name, unit in units.items() if unit.variants]
    options = {**vars(asked), "units": [*units], "variants": variants, "unsigned": True}

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        bwrap = require_sandbox(scratch)
        KEPT.mkdir(parents=True, exist_ok=True)
        vendor(KEPT / "sources", asked.recipe, None, Progress())
        options["sources"] = KEPT / "sources"
        print("== through the servers, from empty caches", flush=True)
        with running_cluster(scratch, KEPT, bwrap) as cluster:
            watched = _build_remotely(cluster, scratch, options)
            faults = list(_report(cluster, watched))

    print("== on this machine, with its usual cache", flush=True)
    with patch.dict(os.environ, KBUILD_LAUNCHER=""):
        kbuild.build(out=KEPT / "local", progress=Steps(), **options)
    compared = ["diff", "--recursive", "--brief", KEPT / "local", KEPT / "remote"]
    if subprocess.run(compared, check=False).returncode:
        faults.append("the bundles differ")
    if faults:
        raise SystemExit(f"FAILED: {'; '.join(faults)}; see {KEPT}")
    files = sum(path.is_file() for path in (KEPT / "remote").rglob("*"))
    print(f"passed: all {files} files of {len(units)} units have the bytes of the local build")


def _build_remotely(cluster: Cluster, scratch: Path, options: Mapping[str, Any]) -> Watched:
    steps, ended, start = Steps(), Event(), time.monotonic()
    environment = {**cluster.environment, "KBUILD_CACHE_DIR": str(scratch / "cache")}
    with patch.dict(os.environ, environment, clear=True), ThreadPoolExecutor(1) as pool:
        watching = pool.submit(_watch, cluster, steps, ended)
        try:
            out = KEPT / "remote"
            built = kbuild.build(out=out, launcher="sccache", jobs=JOBS, progress=steps, **options)
        finally:
            ended.set()
    seconds, kernels = time.monotonic() - start, built.plan.kernel_count
    print(f"{len(built.compiled)} sources with {kernels} kernels in {seconds:.0f} s")
    return watching.result()


def _watch(cluster: Cluster, steps: Steps, ended: Event) -> Watched:
    """Sees for itself what the servers run, and kills the first one during a job."""
    seen, kill = dict[int, Running](), None
    while not ended.wait(0.1):
        seen |= {each.pid: each for server in cluster.servers for each in server.sandboxed()}
        if not kill and steps.share >= 1 / 4:
            kill = _kill_if_busy(cluster, steps)
    cpu = Counter[str]()
    for each in seen.values():
        cpu[each.program] += each.cpu
    return Watched(kill, cpu)


def _kill_if_busy(cluster: Cluster, steps: Steps) -> Kill | None:
    victim, stats = cluster.servers[0], cluster.statistics()
    finished = Counter(stats["dist_compiles"])
    if len(finished) < len(cluster.servers) or not victim.sandboxed():
        return None
    victim.process.kill()
    return Kill(steps.share, finished, stats["dist_errors"])


def _report(cluster: Cluster, watched: Watched) -> Iterator[str]:
    """Prints the figures, and yields what they fail to show."""
    stats, (victim, survivor) = cluster.statistics(), cluster.servers
    finished = Counter(stats["dist_compiles"])
    busy = (f"{name} {cpu:.0f}" for name, cpu in watched.cpu.most_common() if cpu >= 1)
    print(f"CPU-s seen in the servers' sandboxes: {', '.join(busy) or 'under 1'}")
    if not watched.cpu["cicc"]:
        yield "no server was seen to compile GPU code"
    if not (kill := watched.kill):
        yield f"no server could be killed midway, with {finished.total()} remote jobs in all"
        return
    later = finished[survivor.address] - kill.finished[survivor.address]
    lost = stats["dist_errors"] - kill.failed
    print(f"server 1: {finished[victim.address]} jobs, killed at {kill.share:.0%} of the steps")
    print(f"server 2: {finished[survivor.address]} jobs, {later} of them after that")
    print(f"compiled locally instead: {kill.failed} jobs before the kill, {lost} after it")
    if kill.failed:
        yield "jobs fell back to this machine while both servers were up"
    if not lost:
        yield "the kill cost no job"
    if not later:
        yield "the second server did not go on"


if __name__ == "__main__":
    try:
        main()
    except kbuild.KbuildError as error:
        sys.exit(f"FAILED: {error}")
