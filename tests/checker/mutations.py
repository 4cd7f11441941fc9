"""Damaged PTX, for the property test and for scripts/fuzz-ptx."""

import random
import re
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).with_name("sample.ptx").read_bytes()
_TOKEN = re.compile(rb"[\w%$]+|\.\w+|\s+|.", re.DOTALL)
_ODD = [
    b"0",
    b"-1",
    b"4294967296",
    b"99999999999999999999",
    b"1e999",
    b"_",
    b"{}",
    b"()",
    b"/*",
    b'"',
]


def mutated(source: bytes, seed: int) -> bytes:
    rng = random.Random(seed)
    tokens = _TOKEN.findall(source)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.choice([i for i, token in enumerate(tokens) if not token.isspace()] or [0])
        # One of its own kind often leaves the text sound, and so reaches the interpreter.
        alike = [token for token in tokens if _kind(token) == _kind(tokens[at])]
        tokens[at] = rng.choice(
            [
                b" ",
                rng.choice(tokens),
                rng.choice(_ODD),
                bytes([rng.randrange(1, 256)]),
                tokens[at] * 99,
            ]
            + [rng.choice(alike)] * 8
        )
    damaged = b"".join(tokens)
    return damaged[: rng.randrange(len(damaged))] if rng.random() < 0.03 else damaged


def _kind(token: bytes) -> bytes:
    return b"0" if token[:1].isdigit() else token[:1]


def outcome(engine, ptx: bytes):
    """Load and run it. Gives whether it loaded, and what was found."""
    if kernel := engine.load(ptx):
        engine.launch(kernel, np.zeros(1024, np.uint32), 2, 64)
    return bool(kernel), engine.findings()
