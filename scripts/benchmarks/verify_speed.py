"""`kbuild verify`, against what no verifier can avoid: importing its libraries, and hashing."""

import sys
from collections.abc import Iterator

from benchmarks.harness import KBUILD, Context, Figure, cost_of

ROUNDS = 15

# With the same settings of the garbage collector as the command.
_FLOOR = """
import gc
gc.set_threshold(200_000)
import hashlib, pathlib, sys, tomllib
import click, cryptography.hazmat.primitives.serialization, elftools.elf.enums, msgspec, zstandard

for path in pathlib.Path(sys.argv[1]).rglob("*"):
    if path.is_file():
        hashlib.sha256(path.read_bytes()).digest()
gc.freeze()
"""


def measure(context: Context) -> Iterator[Figure]:
    commands = (
        [*KBUILD, "verify", context.bundle, "--trust", context.public_key],
        [sys.executable, "-c", _FLOOR, context.bundle],
    )
    # In turns, so that a busy spell of the machine slows both.
    rounds = [[cost_of(command).wall for command in commands] for _ in range(ROUNDS)]
    verify, floor = map(min, zip(*rounds, strict=True))
    size = sum(path.stat().st_size for path in context.bundle.rglob("*") if path.is_file())
    method = (
        f"{verify * 1000:.0f} ms against {floor * 1000:.0f} ms on {size / 1e6:.1f} MB, "
        f"the best of {ROUNDS} each"
    )
    yield Figure("verify, against its imports and hashing", verify / floor, method, at_most=1.5)
