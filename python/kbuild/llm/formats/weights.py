"""A weight's geometry, checked before any kernel is considered."""

from math import prod

from msgspec import Struct

from kbuild.errors import InvalidArtifact
from kbuild.llm.formats import FOREIGN, MARLIN, PER_CHANNEL, PLAIN, RAW, Format

MAX_EXTENT = 2**31 - 1  # sizes become 32-bit arguments
MAX_ELEMENTS = 2**63 - 1
MARLIN_TILE_ROWS = 16


class StoredWeight(Struct, frozen=True):
    format: Format
    shape: tuple[int, ...]  # in values, (N, K)
    stored: tuple[int, ...] | None = None  # the tensor's own shape, where a header gives it


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def validate(name: str, weight: StoredWeight) -> None:
    """Raise InvalidArtifact unless the weight is well formed."""
    if fault := _format_fault(weight.format) or _extent_fault(weight) or _storage_fault(weight):
        raise InvalidArtifact(name, fault)


def _format_fault(format: Format) -> str | None:
    if format.layout == RAW:
        return (
            f"it holds {format.values} with no declared format, which is no linear weight; "
            "restore the model's quantization_config or quantize_config.json"
        )
    if format.group <= 0 and format.group != PER_CHANNEL:
        return f"its group size is {format.group}; it must be positive, or -1 for one group"
    return None


def _extent_fault(weight: StoredWeight) -> str | None:
    for shape in (weight.shape, weight.stored or ()):
        if any(extent < 1 for extent in shape):
            return f"its shape {list(shape)} has an extent of zero"
        if any(extent > MAX_EXTENT for extent in shape) or prod(shape) > MAX_ELEMENTS:
            return f"its shape {list(shape)} overflows: an extent is at most {MAX_EXTENT}"
    return None


def _storage_fault(weight: StoredWeight) -> str | None:
    layout, stored = weight.format.layout, weight.stored
    if stored is None or layout == FOREIGN:
        return None
    if len(stored) != len(weight.shape) or (layout != PLAIN and len(stored) != 2):
        return f"it is stored with rank {len(stored)}, as {list(stored)}, for {list(weight.shape)}"
    if layout.packed_axis is not None:
        return _packing_fault(weight.format, weight.shape, stored)
    if stored != weight.shape:
        return f"it is stored as {list(stored)}, but the config gives {list(weight.shape)}"
    return None


def _packing_fault(format: Format, shape: tuple[int, ...], stored: tuple[int, ...]) -> str | None:
    layout, (n, k) = format.layout, shape
    seen = f"it is stored as {list(stored)} for K={k}, N={n}"
    if layout == MARLIN:
        if k % MARLIN_TILE_ROWS:
            return f"{seen}, but {k} is not divisible by the tile's {MARLIN_TILE_ROWS} rows"
        n, k = n * MARLIN_TILE_ROWS, k // MARLIN_TILE_ROWS
    values = {"N": n, "K": k}
    words = dict(zip(layout.axes, stored, strict=True))
    packed = [axis for axis in layout.axes if words[axis] != values[axis]]
    if not packed:
        return f"{seen}, with no packed axis, but {layout.name} packs along {layout.packed_axis}"
    if packed != [layout.packed_axis]:
        return f"{seen}, but {layout.name} packs along {layout.packed_axis} alone"
    (axis,) = packed
    padded = round_up(values[axis], layout.block)
    if words[axis] * layout.word_bits == padded * format.bits:
        return None
    room = words[axis] * layout.word_bits // format.bits
    if layout.block > 1:
        blocks = f"{values[axis]} values in blocks of {layout.block}"
        return f"{seen}, but {blocks} take {padded}, not {room}"
    return f"{seen}, but {words[axis]} words hold {room} {format.bits}-bit values, not {padded}"
