"""`mma`, with the layouts of the PTX manual, against its rule of rounding in exact fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from kbuild.checker.settings import RunSettings, VirtualGpu

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "s8": np.int8,
}


def fragment(matrix):
    """A lane's words of a, or of b transposed: its quarter of each 8 rows by 16 bytes."""
    words = np.ascontiguousarray(matrix).view(np.uint32)
    return words.reshape(-1, 8, words.shape[1] // 4, 4).transpose(1, 3, 2, 0).reshape(32, -1)


def multiply(engine, opcode, a, b, c, metadata=None):
    held = c.view(np.uint32).reshape(2, 8, 4, 2).transpose(1, 2, 0, 3).reshape(32, 4)
    parts = [held, fragment(a), fragment(b.T)]
    numbers = iter(range(99))
    sums, left, right = (
        "{" + ",".join(f"r{next(numbers)}" for _ in range(part.shape[1])) + "}" for part in parts
    )
    body = f"{opcode} {sums}, {left}, {right}, {sums}"
    if metadata is not None:
        body, parts = f"{body}, r{next(numbers)}, 0", [*parts, metadata]
    result = engine.compute(body, np.hstack(parts))[:, :4]
    return result.reshape(8, 4, 2, 2).transpose(2, 0, 1, 3).reshape(16, 8).view(c.dtype)


def exponent(value, dtype):
    return max(math.frexp(value)[1] - 1, ml_dtypes.finfo(dtype).minexp)


def cut(value, unit_exponent):
    return int(value / Fraction(2) ** unit_exponent) * Fraction(2) ** unit_exponent


def one_step(a, b, c, fraction_bits):
    pairs = [(float(x), float(y)) for x, y in zip(a, b, strict=True) if x and y]
    exponents = [exponent(x, a.dtype) + exponent(y, a.dtype) for x, y in pairs]
    top = max([*exponents, exponent(c, np.float32) if c else -999])
    terms = [Fraction(c), *(Fraction(x) * Fraction(y) for x, y in pairs)]
    total = sum(cut(term, top - fraction_bits) for term in terms)
    return float(cut(total, exponent(total, np.float32) - 23))


@pytest.mark.parametrize(("gpu", "step", "fraction_bits"), [("A100", 8, 24), ("H100", 16, 25)])
@pytest.mark.parametrize(("name", "spread"), [("f16", 1), ("f16", 12), ("bf16", 20), ("bf16", 60)])
def test_floats_are_added_as_the_hardware_adds_them(
    engines, gpu, step, fraction_bits, name, spread
):
    rng = np.random.default_rng(spread)

    def random(shape, dtype):
        sizes = 2.0 ** rng.integers(-spread, spread, shape) * (rng.random(shape) > 0.1)
        return (rng.normal(size=shape) * sizes).astype(dtype)

    a, b, c = random((16, 16), TYPES[name]), random((16, 8), TYPES[name]), random((16, 8), "f4")
    a[0], b[:, 0], c[0, 0] = 1.99, 1.99, 1.99  # the largest sum that a step can have
    expected = c.astype(float)
    for row, column, k in np.ndindex(16, 8, 16 // step):
        some = slice(k * step, (k + 1) * step)
        expected[row, column] = one_step(
            a[row, some], b[some, column], expected[row, column], fraction_bits
        )

    opcode = f"mma.sync.aligned.m16n8k16.row.col.f32.{name}.{name}.f32"
    for vectors, engine in engines.items():
        engine.configure(RunSettings(VirtualGpu.named(gpu), vectors=vectors))
        actual = multiply(engine, opcode, a, b, c)
        engine.configure(RunSettings(vectors=vectors))
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("gpu", ["A100", "H100"])
@pytest.mark.parametrize("k", [8, 16])
@pytest.mark.parametrize(
    ("name", "of_factors", "of_addends"),  # exponents, to either side of the quick code's limits
    [
        *[("f16", factors, addends) for factors in (-24, 12) for addends in (-126, -79, 0, 97)],
        *[("bf16", factors, -79) for factors in (-45, -39, 37, 45)],
    ],
)
def test_the_vector_code_agrees_at_the_edges(engines, gpu, k, name, of_factors, of_addends):
    rng = np.random.default_rng(k)

    def random(shape, exponent, dtype):
        sizes = 2.0 ** (exponent + 3 * rng.random(shape)) * (rng.random(shape) > 0.5)
        return (rng.choice([-1, 1], shape) * sizes).astype(dtype)

    a, b = random((16, k), of_factors, TYPES[name]), random((k, 8), of_factors, TYPES[name])
    a[0], b[:, 1], c = 0, 0, random((16, 8), of_addends, "f4")
    opcode, results = f"mma.sync.aligned.m16n8k{k}.row.col.f32.{name}.{name}.f32", {}
    for vectors, engine in engines.items():
        engine.configure(RunSettings(VirtualGpu.named(gpu), vectors=vectors))
        results[vectors] = multiply(engine, opcode, a, b, c).view(np.uint32)
        engine.configure(RunSettings(vectors=vectors))
        np.testing.assert_array_equal(results[vectors], results["none"], vectors)


@pytest.mark.parametrize(
    ("name", "k", "sum"), [("f16", 8, "f32"), ("e4m3", 32, "f32"), ("s8", 32, "s32")]
)
def test_other_shapes_multiply_small_integers_exactly(engines, name, k, sum):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-8, 8, shape) for shape in ((16, k), (k, 8), (16, 8)))
    held = a.astype(TYPES[name]), b.astype(TYPES[name]), c.astype("f4" if sum == "f32" else "i4")
    opcode = f"mma.sync.aligned.m16n8k{k}.row.col.{sum}.{name}.{name}.{sum}"
    for engine in engines.values():
        np.testing.assert_array_equal(multiply(engine, opcode, *held), a @ b + c)


def test_a_nan_reaches_its_own_row_only(engines):
    a, b, c = np.ones((16, 16), "f2"), np.ones((16, 8), "f2"), np.zeros((16, 8), "f4")
    a[3, 5], a[9, 0] = np.nan, -np.inf
    for engine in engines.values():
        actual = multiply(engine, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", a, b, c)
        np.testing.assert_array_equal(actual, np.repeat(a.sum(1, "f4", keepdims=True), 8, axis=1))


def test_a_sparse_factor_meets_the_rows_that_its_metadata_names(engine):
    rng = np.random.default_rng(0)
    kept, b = rng.integers(-8, 8, (16, 8)), rng.integers(-8, 8, (16, 8))
    chosen = np.sort(rng.random((16, 4, 4)).argsort()[..., :2]).reshape(16, 8)
    a = np.zeros((16, 16), int)
    np.put_along_axis(a, chosen + np.arange(8) // 2 * 4, kept, axis=1)
    of_rows = (chosen << 2 * np.arange(8)).sum(axis=1)
    metadata = np.repeat(of_rows[:8] | of_rows[8:] << 16, 4)[:, None]
    opcode = "mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    actual = multiply(
        engine, opcode, kept.astype("f2"), b.astype("f2"), np.zeros((16, 8), "f4"), metadata
    )
    np.testing.assert_array_equal(actual, a @ b)
