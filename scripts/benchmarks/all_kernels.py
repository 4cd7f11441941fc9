"""The default build's CPU time, beside that of all the Marlin kernels that upstream generates."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Context, Figure, build_command, cost_of
from benchmarks.upstream import Upstream

# Four compilers to our one, so that both last about as long and meet the same drifts of speed.
UPSTREAM_JOBS = 4


def measure(context: Context) -> Iterator[Figure]:
    upstream = Upstream(context)
    with ThreadPoolExecutor(UPSTREAM_JOBS) as pool:
        compiling = pool.map(upstream.compile, upstream.files)
        ours = cost_of(*build_command(context, "default", "--jobs", 1))
        compiled = list(compiling)
    kernels, cpu = sum(each.kernels for each in compiled), sum(each.cpu for each in compiled)
    method = f"{ours.cpu:.0f} CPU-s against {cpu:.0f}; the gain comes from compiling fewer"
    yield Figure(f"default build / upstream's {kernels} kernels", ours.cpu / cpu, method, 0.4)
