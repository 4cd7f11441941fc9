"""Built-in kernels on the virtual GPU, against the NumPy emulator and no checks."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

import kbuild
from benchmarks.harness import Context, Figure
from benchmarks.virtual_gpu import numbers_of, ratio
from kbuild.checker import inside
from kbuild.checker.settings import RunSettings
from tests.devices.device import Device
from tests.devices.gpus import SMALL
from tests.llm.kernels.caches import CacheFormat
from tests.llm.kernels.layers import Format
from tests.llm.kernels.problems import Problems
from tests.support.projects import ROOT

WITH_THE_EMULATOR = "76af39c"  # a commit
CASES = {
    "Marlin, 16 x 1024 x 1024": lambda problems: problems.linear(Format(), 16, 1024, 1024),
    "paged attention, 4 x 256 tokens": lambda problems: problems.attention(
        CacheFormat(), [256] * 4
    ),
}


def measure(context: Context) -> list[Figure]:
    command = [sys.executable, "-m", __name__, context.bundle, context.public_key]
    gpu = msgspec.structs.replace(RunSettings().gpu, multiprocessors=SMALL.multiprocessors)
    emulated = [float(word) for word in subprocess.check_output(command).split()]
    checked = numbers_of(command, RunSettings(gpu, cores=1))
    unchecked = numbers_of(command, RunSettings(gpu, cores=1, checks=False))
    together = numbers_of(command, RunSettings(gpu))
    cores, figures = len(os.sched_getaffinity(0)), []
    for index, name in enumerate(CASES):
        cpu, wall = 2 * index, 2 * index + 1
        emulator = f"{name}: the emulator, against"
        figures += [
            ratio(f"{emulator} one core", emulated[cpu], checked[cpu]),
            # The emulator has one thread, and other work on the machine must not count against it.
            ratio(f"{emulator} {cores} cores", emulated[cpu], together[wall], at_least=30),
            ratio(f"{name}, against results only", checked[cpu], unchecked[cpu], at_most=3),
        ]
    return figures


def _emulator(scratch):
    """The predecessor of the virtual GPU, from the repository's history."""
    archive = ["git", "-C", ROOT, "archive", WITH_THE_EMULATOR, "tests/emulator"]
    subprocess.run(["tar", "-xC", scratch], input=subprocess.check_output(archive), check=True)
    sys.path.append(scratch)  # `tests` is a namespace package
    from tests.emulator import stand_in
    from tests.emulator.emulator import Emulator

    return Emulator.of_this_process(stand_in.build(Path(scratch)))


def _time_each(device, bundle, key):
    """Prints the least CPU time and the least wall time of each case."""
    problems = Problems(kbuild.load(kbuild.verify(bundle, trust=[key])), device)
    for make in CASES.values():
        problem, times = make(problems), []
        for _ in range(10 if inside.is_active() else 2):  # the first also decodes the kernel
            cpu, wall = time.process_time(), time.perf_counter()
            problem.launch()
            device.synchronize()
            times.append((time.process_time() - cpu, time.perf_counter() - wall))
        problem.compare()
        print(*map(min, zip(*times, strict=True)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if inside.is_active():
            _time_each(Device(ctypes.CDLL("libcudart.so.13")), *sys.argv[1:])
        else:
            _time_each(_emulator(scratch), *sys.argv[1:])
