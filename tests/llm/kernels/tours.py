"""For each variant, problems that between them make the launcher choose every one of its kernels.

A variant has a kernel for each of five row counts and three or four thread tiles. The launchers
prefer large tiles, so a small one is reached by a shape that the large ones do not divide.
"""

from tests.devices.gpus import RTX_4090, small
from tests.devices.virtual import VirtualDevice
from tests.llm.kernels.caches import FEATURES
from tests.llm.kernels.variants import ATTENTION, CLASSIC, EXPERTS, FEATURED_ATTENTION, LINEAR

ROWS = (7, 13, 27, 41, 60)
BLOCKS = (8, 16, 32, 48, 64)


def _narrow_shapes(format):
    """(K, N). In whole groups of 128, K is never an odd multiple of 64."""
    return (256, 192), (256 if format.group == 128 else 192, 384)


def _linear(problems, format):
    # The largest tiles are chosen only where they fill a quarter of the multiprocessors.
    wide = 256, 256 * (problems.device.multiprocessors // 4 + 1)
    for rows in ROWS:
        for k, n in (wide, *_narrow_shapes(format)):
            yield problems.linear(format, rows, k, n, bias=n == 192)


def _classic(problems, format):
    for rows in ROWS[1:]:
        for k, n in ((256, 256), (256, 192), (256, 128), (192, 256), (192, 128)):
            if k % format.group == 0:
                yield problems.classic(format, rows, k, n)
                yield problems.grouped(format, [rows, 3], k, n)


def _imitate(problems, gpu):
    if isinstance(problems.device, VirtualDevice):
        problems.device.imitate(gpu)


def _experts(problems, format):
    for block in BLOCKS:
        choices = problems.choices(block + 3, 2, 2)
        yield problems.experts(format, choices, 256, 192, block=block)
        yield problems.experts(format, choices, *_narrow_shapes(format)[1], block=block)
    # Where registers favour the narrow tile, a smaller shared memory evens the two out.
    _imitate(problems, small(RTX_4090))
    yield problems.experts(format, problems.choices(11, 2, 2), *_narrow_shapes(format)[1], block=8)
    # The largest tile is chosen when there is too little work to fill the multiprocessors.
    _imitate(problems, small(multiprocessors=9))
    for block in BLOCKS:
        yield problems.experts(format, [[1]], 256, 256, block=block)


def _attention(problems, format):
    for addressed in (False, True):
        yield problems.attention(format, [5, 37], addressed=addressed, version=1)
        yield problems.attention(format, [530, 21], 2, 1, addressed=addressed, version=2)


def _featured_attention(problems, format):
    yield problems.attention(format, [5, 57], 2, 2, version=1, **FEATURES | {"window": 20})
    yield problems.attention(format, [600, 21], 2, 1, version=2, **FEATURES)


TOURS = {
    variant: tour
    for variants, tour in (
        (CLASSIC, _classic),
        (LINEAR, _linear),
        (EXPERTS, _experts),
        (ATTENTION, _attention),
        (FEATURED_ATTENTION, _featured_attention),
    )
    for variant in variants
}


def tour(problems, variant):
    return TOURS[variant](problems, variant.format)
