"""The types that a declaration can name."""

from typing import NamedTuple


class Element(NamedTuple):
    c: str  # `void` where C has no such type
    dlpack_code: int
    bits: int
    dtype: str  # as NumPy, ml_dtypes and torch name it


ELEMENTS = {
    "f32": Element("float", 2, 32, "float32"),
    "f64": Element("double", 2, 64, "float64"),
    "f16": Element("void", 2, 16, "float16"),
    "bf16": Element("void", 4, 16, "bfloat16"),
    "e4m3": Element("void", 10, 8, "float8_e4m3fn"),
    "e5m2": Element("void", 12, 8, "float8_e5m2"),
    "i8": Element("int8_t", 0, 8, "int8"),
    "i16": Element("int16_t", 0, 16, "int16"),
    "i32": Element("int32_t", 0, 32, "int32"),
    "i64": Element("int64_t", 0, 64, "int64"),
    "u8": Element("uint8_t", 1, 8, "uint8"),
    "u16": Element("uint16_t", 1, 16, "uint16"),
    "u32": Element("uint32_t", 1, 32, "uint32"),
    "u64": Element("uint64_t", 1, 64, "uint64"),
    "bool": Element("bool", 6, 8, "bool"),
}

INTEGER_RANGES = {
    "i32": range(-(2**31), 2**31),
    "i64": range(-(2**63), 2**63),
    "u32": range(2**32),
    "u64": range(2**64),
    "bool": range(2),
}

# The types of an argument that is passed by value, and what Python calls each.
SCALARS = {"f32": "float", "f64": "float", **dict.fromkeys(INTEGER_RANGES, "int"), "bool": "bool"}
