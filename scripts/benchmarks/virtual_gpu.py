"""The virtual GPU against scalar C++, against itself with no checks, and its memory."""

import importlib.metadata
import os
import tempfile
from pathlib import Path

from benchmarks.harness import Context, Figure
from kbuild.checker.running import run_command
from kbuild.checker.settings import RunSettings
from tests.checker.scenarios import FLAGS, build


def measure(context: Context) -> list[Figure]:
    toolkit = importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")
    source, scalar = Path(__file__).with_suffix(".cu"), ("-O2", "-Xcompiler=-fno-tree-vectorize")
    program = build(Path(toolkit), source, context.scratch, *FLAGS, *scalar)
    cores, figures = len(os.sched_getaffinity(0)), []
    for name in ("product", "reduction"):
        checked, host, alone = numbers_of([program, name], RunSettings(cores=1))
        unchecked, _, _ = numbers_of([program, name], RunSettings(cores=1, checks=False))
        _, _, together = numbers_of([program, name], RunSettings())
        figures += [
            ratio(f"{name}, against scalar C++", checked, host, at_most=40),
            ratio(f"{name}, against results only", checked, unchecked, at_most=3),
            ratio(f"{name}, one core against {cores}", alone, together),
        ]
    grown, touched = numbers_of([program, "memory"], RunSettings())
    method = f"{grown / 2**20:.0f} MB for {touched / 2**20:.0f} MB"
    return [*figures, Figure("memory, against that touched", grown / touched, method, at_most=10)]


def numbers_of(command, settings):
    """What a command prints on the virtual GPU, where it must succeed with no finding."""
    with tempfile.TemporaryFile() as printed:
        report = run_command(command, settings, stdout=printed)
        if report.status:
            raise SystemExit(f"{command} failed: {report}")
        printed.seek(0)
        return [float(word) for word in printed.read().split()]


def ratio(name, seconds, others, **target):
    return Figure(
        name, seconds / others, f"{1e3 * seconds:.3g} against {1e3 * others:.3g} ms", **target
    )
