"""How checkpoints store a linear weight, and the names of element types."""

from typing import Literal

from msgspec import Struct

Axis = Literal["K", "N"]  # a weight takes K inputs to N outputs
Tiles = tuple[tuple[int, int], ...]  # (K, N) steps, of which a product's shape must fit one

MARLIN_TILES: Tiles = ((128, 64), (64, 128))
PER_CHANNEL = -1
SCALE_TYPES = ("float16", "bfloat16", "float32", "fp16", "bf16", "fp32")

_TYPE_SPELLINGS = {
    "f16": ("float16", "fp16", "half"),
    "bf16": ("bfloat16",),
    "f32": ("float32", "fp32", "float"),
    "f64": ("float64", "double"),
    "fp8": ("fp8_e4m3", "e4m3", "f8_e4m3", "fp8_e4m3fn", "float8_e4m3fn"),
    "fp8_e5m2": ("e5m2", "f8_e5m2", "float8_e5m2"),
    "int8": ("i8",),
    "int4": (),
    "nvfp4": ("fp4",),
}


def element_type(spelling: str) -> str | None:
    """The variants' name for a type as torch, vLLM or safetensors spell it."""
    word = str(spelling).strip().lower().removeprefix("torch.")
    return next((name for name, others in _TYPE_SPELLINGS.items() if word in (name, *others)), None)


class Layout(Struct, frozen=True):
    """The arrangement of a weight's values in its tensor."""

    name: str
    axes: tuple[Axis, Axis] = ("N", "K")
    packed_axis: Axis | None = None
    word_bits: int = 32
    block: int = 1  # the packed axis is padded to whole blocks of this many values


PLAIN = Layout("plain")
FP8 = Layout("FP8")
GPTQ = Layout("GPTQ", ("K", "N"), "K")
AWQ = Layout("AWQ", ("K", "N"), "N")
COMPRESSED = Layout("compressed-tensors", ("N", "K"), "K")
MXFP4 = Layout("MXFP4", ("N", "K"), "K", word_bits=8, block=32)
NVFP4 = Layout("NVFP4", ("N", "K"), "K", word_bits=8, block=16)
MARLIN = Layout("Marlin", ("K", "N"), "N")  # each row holds 16 values of K
FOREIGN = Layout("foreign")  # declared, but nothing that the kernels read
RAW = Layout("raw")  # not declared at all


class Format(Struct, frozen=True):
    layout: Layout
    values: str  # the variants' `weight` trait; for FOREIGN and RAW, a description
    bits: int = 0
    group: int = PER_CHANNEL  # values of K that share a scale
    columns: int = 1  # values of N that share a scale
    act_order: bool = False
    is_unknown: bool = False  # for FOREIGN: not even known to differ from those that are served

    @property
    def has_zero_points(self) -> bool:
        return self.values == f"u{self.bits}"

    def __str__(self) -> str:
        if self.layout in (PLAIN, FOREIGN, RAW):
            return self.values
        name = self.layout.name
        kind = name if self.values == name.lower() else f"{name} {self.values}"
        if self.columns > 1:
            return f"{kind}, blocks of {self.columns}x{self.group}"
        scales = "per channel" if self.group == PER_CHANNEL else f"group {self.group}"
        return f"{kind}, {scales}" + (", act-order" if self.act_order else "")


UNQUANTISED = Format(PLAIN, "unquantised")
MXFP4_FORMAT = Format(MXFP4, "mxfp4", 4, MXFP4.block)
NVFP4_FORMAT = Format(NVFP4, "nvfp4", 4, NVFP4.block)


def integers(
    layout: Layout, bits: int, group: int, *, symmetric: bool, act_order: bool = False
) -> Format:
    """Unsigned values, less either a fixed bias (`u4b8`) or stored zero points (`u4`)."""
    values = f"u{bits}b{2 ** (bits - 1)}" if symmetric else f"u{bits}"
    # With one scale for a whole column, the order of its rows changes nothing.
    return Format(layout, values, bits, group, act_order=act_order and group != PER_CHANNEL)


def fp8(block: tuple[int, int] | None = None) -> Format:
    """E4M3 bytes. One scale for the tensor is repeated for each channel."""
    columns, group = block or (1, PER_CHANNEL)
    return Format(FP8, "fp8", 8, group, columns)


def foreign(description: str, *, is_unknown: bool = False) -> Format:
    return Format(FOREIGN, description, is_unknown=is_unknown)
