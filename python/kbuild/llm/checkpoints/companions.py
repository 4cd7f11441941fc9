"""The tensors beside a module's values: which its format needs, and their types and shapes."""

from collections.abc import Iterator
from math import prod

from msgspec import Struct

from kbuild.errors import InvalidArtifact
from kbuild.llm import formats
from kbuild.llm.checkpoints.safetensors import FLOATS, TensorHeader, Tensors
from kbuild.llm.formats import PER_CHANNEL, Format
from kbuild.llm.formats.settings import words
from kbuild.llm.formats.weights import StoredWeight, ceil_div

EXPONENTS = ("U8", "F8_E8M0")
_WORDS = ("I32", "U32")
_INDICES = (*_WORDS, "I64", "I16")

# For quantised activations, the KV cache or routing: none changes what a weight means.
IDLE = words("""
    act_scale activation_scale input_global_scale input_scale input_scale_ub input_zero_point
    output_scale output_zero_point k_scale kv_scale q_scale v_scale k_zero_point v_zero_point
    e_score_correction_bias weight_shape workspace
""")


class _Companion(Struct, frozen=True):
    leaf: str
    types: tuple[str, ...]
    shape: tuple[int, ...] | None = None  # None: any, or checked with the groups
    needed: bool = True


def check_companions(
    name: str, weight: StoredWeight, values: str, tensors: Tensors, *, complete: bool
) -> list[str]:
    """Raise InvalidArtifact for one that is missing or malformed. Returns those of unknown use."""
    companions = [
        *_companions(weight, values, tensors),
        _Companion("bias", FLOATS, weight.shape[:1], needed=False),
    ]
    for each in companions:
        if tensor := tensors.get(each.leaf):
            if fault := _fault(each, tensor):
                raise InvalidArtifact(name, f"its `{each.leaf}` {fault}, for {weight.format}")
        elif each.needed and complete:
            raise InvalidArtifact(name, f"it has no `{each.leaf}`, which {weight.format} needs")
    return sorted(tensors.keys() - {values, *(each.leaf for each in companions)} - IDLE)


def _fault(expected: _Companion, tensor: TensorHeader) -> str | None:
    if tensor.dtype not in expected.types:
        return f"is {tensor.dtype}, and not {' or '.join(expected.types)}"
    if (
        expected.shape in (None, tensor.shape)
        or prod(expected.shape or ()) == prod(tensor.shape) == 1
    ):
        return None
    return f"has the shape {list(tensor.shape)}, and not {list(expected.shape or ())}"


def _companions(weight: StoredWeight, values: str, tensors: Tensors) -> Iterator[_Companion]:
    format, (n, k) = weight.format, weight.shape
    groups = 1 if format.group == PER_CHANNEL else ceil_div(k, format.group)
    zero_words = ceil_div(n * format.bits, 32)
    match format.layout:
        case formats.GPTQ | formats.AWQ:
            yield _Companion("scales", FLOATS, (groups, n))
            yield _Companion("qzeros", _WORDS, (groups, zero_words), format.has_zero_points)
            if format.layout == formats.GPTQ:
                yield _Companion("g_idx", _INDICES, (k,), format.act_order)
        case formats.MARLIN:
            yield _Companion("s" if values == "B" else "scales", FLOATS, (groups, n))
        case formats.COMPRESSED:
            scales = tensors.get("weight_scale")
            shape = () if scales and prod(scales.shape) == 1 else (n, groups)
            yield _Companion("weight_scale", FLOATS, shape)
            yield _Companion("weight_g_idx", _INDICES, (k,), format.act_order)
            yield from _zero_points(format, tensors, shape, (zero_words, groups))
        case formats.FP8:
            by_blocks = format.columns > 1 and "weight_scale" not in tensors
            inverse = by_blocks or "weight_scale_inv" in tensors
            yield _Companion("weight_scale_inv" if inverse else "weight_scale", FLOATS)
        case formats.NVFP4:
            yield _Companion("weight_scale", ("F8_E4M3",), (n, groups))
            # The first multiplies the weight, and the second divides it.
            yield _Companion(
                "weight_scale_2" if values == "weight" else "weight_global_scale", FLOATS, ()
            )
        case formats.MXFP4:
            yield _Companion(
                "scales" if values == "blocks" else "weight_scale", EXPONENTS, (n, groups)
            )


def _zero_points(
    format: Format, tensors: Tensors, plain: tuple[int, ...], packed: tuple[int, int]
) -> Iterator[_Companion]:
    """Early compressed-tensors stored them a byte each, even the zeros of a symmetric layer."""
    leaf = "weight_zero_point"
    if leaf in tensors and tensors[leaf].dtype == "I8":
        yield _Companion(leaf, ("I8",), plain)
    elif format.has_zero_points:
        yield _Companion(leaf, _WORDS, packed)
