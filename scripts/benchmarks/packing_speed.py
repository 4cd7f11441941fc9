"""Packing an int4 weight on the host, against copying its bytes."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import Context, Figure
from kbuild import packing

K, N, GROUP = 4096, 14336, 128
ROUNDS = 9


def measure(context: Context) -> Iterator[Figure]:
    random = np.random.default_rng(0)
    words = random.integers(0, 2**32, K * N // 8, np.uint32)
    zeros = random.integers(0, 2**32, (K // GROUP, N // 8), np.uint32)
    scales = random.uniform(0.001, 0.01, (K // GROUP, N)).astype(np.float16)
    by_channel, g_idx = scales.T.copy(), random.permutation(np.arange(K) // GROUP)
    packers = {
        "GPTQ": lambda: packing.gptq(words.reshape(-1, N), scales, qzeros=zeros),
        "GPTQ with act-order": lambda: packing.gptq(words.reshape(-1, N), scales, g_idx=g_idx),
        "AWQ": lambda: packing.awq(words.reshape(K, -1), scales, zeros),
        "compressed-tensors": lambda: packing.compressed_tensors(words.reshape(N, -1), by_channel),
    }
    # In turns, so that a busy spell of the machine slows all. The copy goes to memory that is
    # mapped already: one that must fault its pages in can take twice as long.
    target = words.copy()
    works = [lambda: np.copyto(target, words), *packers.values()]
    rounds = [[_cpu_time(work) for work in works] for _ in range(ROUNDS)]
    copied, *times = map(min, zip(*rounds, strict=True))
    for name, packed in zip(packers, times, strict=True):
        method = f"{packed * 1000:.0f} ms against {copied * 1000:.1f} ms, the best of {ROUNDS} each"
        yield Figure(f"{name}, {K} x {N}, against a copy", packed / copied, method, at_most=20)


def _cpu_time(work: Callable[[], object]) -> float:
    start = time.thread_time()
    work()
    return time.thread_time() - start
