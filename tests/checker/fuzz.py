"""The loop of scripts/fuzz-ptx."""

import itertools
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kbuild.checker.running import ENGINE
from kbuild.checker.settings import RunSettings
from tests.checker.engine import Engine
from tests.checker.mutations import SAMPLE, mutated, outcome


def fuzz(build, seconds="60", file=None):
    source, kinds = Path(file).read_bytes() if file else SAMPLE, Counter()
    with tempfile.TemporaryDirectory() as folder:
        engine = Engine(folder, RunSettings(limit=100_000), Path(build, ENGINE))
    end = time.monotonic() + float(seconds)
    for seed in itertools.takewhile(
        lambda _: time.monotonic() < end, itertools.count(time.time_ns())
    ):
        Path(build, "last.ptx").write_bytes(text := mutated(source, seed))
        _, findings = outcome(engine, text)
        kinds[findings[0].kind if findings else "sound"] += 1
    print(f"{kinds.total()} inputs and no crash: {dict(kinds.most_common())}")


if __name__ == "__main__":
    fuzz(*sys.argv[1:])
