"""A module's real format and shape, from the tensors that a header lists for it."""

from msgspec.structs import replace

from kbuild.errors import InvalidArtifact
from kbuild.llm import formats
from kbuild.llm.checkpoints.companions import EXPONENTS
from kbuild.llm.checkpoints.safetensors import FLOATS, TensorHeader, Tensors
from kbuild.llm.formats import FOREIGN, PER_CHANNEL, RAW, UNQUANTISED, Format, Layout
from kbuild.llm.formats.weights import MARLIN_TILE_ROWS, StoredWeight, ceil_div

VALUES = ("qweight", "weight_packed", "B", "blocks", "weight")
_SCALES = ("scales", "s", "weight_scale", "weight_scale_inv")
_WORD_BITS = {"I32": 32, "U32": 32, "U8": 8, "I8": 8}
_LAYOUTS_BY_TENSOR: dict[str, tuple[Layout, ...]] = {
    "qweight": (formats.GPTQ, formats.AWQ, formats.MARLIN),
    "weight_packed": (formats.COMPRESSED, formats.NVFP4, formats.MXFP4),
    "weight": (formats.NVFP4, formats.MXFP4),
}


def holds_weight(tensors: Tensors) -> bool:
    return not tensors.keys().isdisjoint(VALUES)


def stored_weight(
    name: str, declared: Format, shape: tuple[int, int], tensors: Tensors
) -> StoredWeight:
    """`declared` says what a header cannot: symmetry, act-order, and whose packing it is."""
    leaf = values_leaf(tensors)
    values = tensors[leaf]
    if declared.layout == FOREIGN and not (values.dtype in FLOATS and values.shape == shape):
        return StoredWeight(declared, shape)
    format = _format(declared, leaf, values, tensors)
    stored = values.shape
    if leaf == "blocks" and len(stored) == 3:
        stored = (stored[0], stored[1] * stored[2])
    if format.layout in (formats.PLAIN, FOREIGN, RAW) or format.group == 0:
        return StoredWeight(format, shape, stored)
    format = _with_stored_bits(format, shape, tensors)
    if scales := next((leaf for leaf in _SCALES if leaf in tensors), None):
        format = _with_stored_groups(name, format, shape, scales, tensors[scales].shape)
    if "weight_g_idx" in tensors and format.group != PER_CHANNEL:
        format = replace(format, act_order=True)
    return StoredWeight(format, shape, stored)


def stored_outputs(declared: Format, tensors: Tensors) -> int | None:
    """N as stored, where the tensors tell."""
    leaf = values_leaf(tensors)
    values = tensors[leaf]
    format = _format(declared, leaf, values, tensors)
    if FOREIGN in (declared.layout, format.layout) or format.layout == RAW or len(values.shape) < 2:
        return None
    if format.layout.axes[0] == "N":
        return values.shape[0]
    if format.layout == formats.GPTQ:
        return values.shape[1]
    rows = MARLIN_TILE_ROWS if format.layout == formats.MARLIN else 1
    return values.shape[1] * format.layout.word_bits // format.bits // rows


def values_leaf(tensors: Tensors) -> str:
    return next(leaf for leaf in VALUES if leaf in tensors)


def _scales(tensors: Tensors) -> TensorHeader | None:
    return next((tensors[leaf] for leaf in _SCALES if leaf in tensors), None)


def _format(declared: Format, leaf: str, values: TensorHeader, tensors: Tensors) -> Format:
    word_bits = _WORD_BITS.get(values.dtype)
    if leaf == "weight" and values.dtype in FLOATS:
        return UNQUANTISED
    if values.dtype == "F8_E4M3" and (declared.layout == formats.FP8 or _scales(tensors)):
        if (scales := _scales(tensors)) and scales.dtype in EXPONENTS:
            return formats.foreign(f"FP8 with scales stored as {scales.dtype} (E8M0 exponents)")
        return declared if declared.layout == formats.FP8 else formats.fp8()
    if values.dtype == "F8_E5M2":
        return formats.foreign("FP8 e5m2")
    if leaf == "blocks" and word_bits == formats.MXFP4.word_bits:
        return formats.MXFP4_FORMAT
    if leaf == "B" and word_bits == formats.MARLIN.word_bits:
        return formats.integers(formats.MARLIN, 4, declared.group, symmetric=True)
    if (
        declared.layout in _LAYOUTS_BY_TENSOR.get(leaf, ())
        and word_bits == declared.layout.word_bits
    ):
        return declared
    return Format(RAW, f"{values.dtype} values in `{leaf}`")


def _with_stored_bits(format: Format, shape: tuple[int, int], tensors: Tensors) -> Format:
    """GPTQ packs its zero points along N, which gives a second witness of the bit width."""
    zeros = tensors.get("qzeros")
    if format.layout != formats.GPTQ or zeros is None or len(zeros.shape) != 2 or shape[0] < 32:
        return format
    bits, rest = divmod(zeros.shape[1] * format.layout.word_bits, shape[0])
    agrees = tensors["qweight"].shape[:1] == (shape[1] * bits // format.layout.word_bits,)
    if rest or bits not in (2, 3, 4, 8) or not agrees:
        return format
    symmetric = not format.has_zero_points
    return formats.integers(
        format.layout, bits, format.group, symmetric=symmetric, act_order=format.act_order
    )


def _with_stored_groups(
    name: str, format: Format, shape: tuple[int, int], leaf: str, stored: tuple[int, ...]
) -> Format:
    (n, k), scales = shape, stored
    if len(scales) < 2:  # one scale for the tensor, or one for each channel
        scales = (scales or (1,)) + (1,)
    elif format.layout.axes[0] == "K":
        scales = scales[::-1]
    columns, group = _step(n, scales[0], format.columns), _step(k, scales[-1], format.group)
    if scales == (1, 1):
        columns = 1
    is_block = len(stored) == 2 and (format.columns == 1 or columns == format.columns)
    fits = (
        len(scales) == 2
        and (columns == 1 or (format.layout == formats.FP8 and is_block))
        and (format.layout.block == 1 or group == format.layout.block)
    )
    if columns is None or group is None or not fits:
        raise InvalidArtifact(
            name, f"its scales (`{leaf}`, {list(stored)}) do not cover N={n}, K={k} as {format}"
        )
    if group == k and format.group != k:
        group = PER_CHANNEL
    act_order = format.act_order and group != PER_CHANNEL
    return replace(format, group=group, columns=columns, act_order=act_order)


def _step(extent: int, count: int, declared: int) -> int | None:
    """How many of `extent` values share each of `count` scales. The last may serve fewer."""
    if declared > 0 and ceil_div(extent, declared) == count:
        return declared
    return extent // count if count > 0 and extent % count == 0 else None
