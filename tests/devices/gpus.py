"""The GPUs that the tests imitate."""

from msgspec.structs import replace

from kbuild.checker.settings import VirtualGpu

A100, RTX_4090, H100 = map(VirtualGpu.named, ("A100", "RTX 4090", "H100"))


def small(gpu=A100, multiprocessors=4):
    """Marlin launches a block for each multiprocessor, so a few keep a test quick."""
    return replace(gpu, multiprocessors=multiprocessors)


SMALL = small()
