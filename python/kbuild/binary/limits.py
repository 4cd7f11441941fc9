"""How much kbuild reads of a file that it has no reason to trust. docs/targets.md lists these."""

from collections.abc import Iterator
from contextlib import contextmanager

from kbuild.errors import InvalidArtifact

MIB, GIB = 1 << 20, 1 << 30

WHEEL_MEMBERS = 200_000
WHEEL_DIRECTORY_BYTES = 32 * MIB
WHEEL_BYTES = 64 * GIB  # unpacked
MEMBER_BYTES = 16 * GIB
PATH_DEPTH = 64

SECTIONS = 500_000
SYMBOLS = 500_000
TABLE_BYTES = 256 * MIB  # all dynamic tables as read, and any one string table
DYNAMIC_ENTRIES = 10_000  # needed libraries, symbol versions and notes, each
NOTE_BYTES = 16 * MIB
REFERENCES = 20_000_000  # that `diff` follows from the kernels of one image
CONTAINERS = 50_000
IMAGES = 250_000
IMAGE_BYTES = 4 * GIB  # unpacked

# Small things may compress as well as they like.
EXPANSION_FREE_BYTES = 64 * MIB
EXPANSION_RATIO = 200  # whole libraries of NVIDIA's reach 20
# A device table may be nearly all zeros. It takes time to pass over, but no memory.
DEVICE_DATA_FREE_BYTES = 8 * GIB


class Malformed(Exception):
    """The reason why bytes are refused, from code that does not know the file's name."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise InvalidArtifact(name, str(error)) from error


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Malformed(f"it has {amount:,} {what}, and kbuild reads at most {limit:,}")


def allowance(stored: int) -> int:
    """How many bytes these may unpack to."""
    return max(EXPANSION_FREE_BYTES, stored * EXPANSION_RATIO)


def check_expansion(stored: int, unpacked: int, what: str) -> None:
    if unpacked > allowance(stored):
        raise Malformed(
            f"{what} would unpack from {stored:,} to {unpacked:,} bytes, past the limit of "
            f"{EXPANSION_RATIO:,} times; this looks like a compression bomb"
        )
