"""Each kind of wrong argument is named, and C is not called."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from tests.devices.arrays import DeviceArray, layout_at

pytestmark = pytest.mark.slow


def ones(*shape):
    return np.ones(shape, "f4")


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned():
    return np.zeros(17, "u1")[1:].view("f4")


def phantom(*shape):
    return layout_at(2**40, shape, "f4").view("f4")


ON_A_GPU = DeviceArray(None, layout_at(2**40, (4,), "f4"), "f4", 0)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"a": "1"}, TypeError, "a: expected a number, got an object of type str"),
        ({"a": ones()}, TypeError, "a: expected a number, got an object of type numpy.ndarray"),
        ({"a": 1e39}, ValueError, "a: expected a number that fits f32, got 1e+39"),
        ({"a": 10**5000}, ValueError, "a: expected a number that fits f32, got a far larger one"),
        ({"x": None}, TypeError, "x: expected a tensor with __dlpack__, got None"),
        ({"x": np.ones(4)}, TypeError, "x: expected element type float32, got float64"),
        ({"x": ones(4).astype(">f4")}, TypeError, "x: expected a tensor that DLPack can export"),
        ({"x": ones(2, 2)}, ValueError, "x: expected shape [n], got [2, 2]"),
        ({"x": ones(5)}, ValueError, "y: expected shape [n] with n = 5, as in x, got [4]"),
        ({"x": ones(8)[::2]}, ValueError, "x: expected a contiguous tensor, got strides [2] for"),
        ({"x": ones(4)[::-1]}, ValueError, "x: expected a contiguous tensor, got strides [-1]"),
        ({"x": misaligned()}, ValueError, "x: expected an address aligned to 4 bytes, got one"),
        ({"x": ON_A_GPU}, ValueError, "x: expected a tensor on the CPU, got one on cuda:0"),
        ({"y": read_only(ones(4))}, ValueError, "y: expected a writable tensor, got a read-only"),
        ({"x": ones(1001), "y": ones(1001)}, ValueError, "x: expected n <= 1000, got n = 1001"),
    ],
    ids=lambda value: value[:60] if isinstance(value, str) else "",
)
def test_a_wrong_argument(calls, changes, kind, message):
    arguments = {"a": 1.0, "x": ones(4), "y": ones(4)} | changes
    with pytest.raises(kind) as caught:
        calls.axpy(**arguments)
    assert str(caught.value).startswith(f"axpy: {message}")
    assert (arguments["y"] == 1).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [("a", 2**31), ("a", 1.0), ("b", -(2**63) - 1), ("c", -1), ("d", 2**64), ("e", 2), ("e", "no")],
)
def test_an_integer_that_does_not_fit(calls, name, value):
    with pytest.raises((TypeError, ValueError), match=f"widths: {name}: expected .*, got "):
        calls.widths(**dict.fromkeys("abcde", 0) | {name: value}, got=np.empty(5, "u8"))


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("x: f32[n], n: i32", [phantom(2**32 + 4)], "x: expected n to be .* i32.*got 4294967300"),
        ("x: f32[*n], n: i32", [phantom(2**16, 2**16)], "x: expected n to be .* i32"),
        ("x: f32[n], m: u32 := n - 3", [ones(2)], "x: expected m to be .*got -1 from n - 3"),
        ("x: f32[n], y: f32[n * n * n]", [phantom(2**30), ones(0)], "no overflow of 64 bits"),
        ("x: f32[n], y: f32[4 / n]", [ones(0), ones(1)], "no division by zero, got n = 0"),
        ("x: f32[n], y: f32[n / 2]", [ones(4), ones(3)], r"y: .* with n / 2 = 2, got \[3\]"),
        ("x: f32[*rows, a, b]", [ones(3)], r"x: expected shape \[\*rows, a, b\], got \[3\]"),
        ("x: f32[2] align 8", [ones(3)[1:]], "x: expected an address aligned to 8 bytes"),
        ("T: f32|f64, x: T[], y: T[]", [ones(), np.ones(())], "y: .* float32, as x has, got"),
        ("x: f32[*r, d], s: i64 := stride(x, 0)", [ones(2, 3, 4)[:, :2]], "one stride"),
        ("x: f32[r, d], s: i64 := stride(x, 0)", [ones(2, 4)[:, ::2]], "no gaps along axis 1"),
        ("x: f32[r, d], s: i64 := stride(x, 0)", [ones(2, 4)[::-1]], "no negative stride"),
        ("x: f32[r, d] where stride(x, 0) > 0", [ones(2, 4)[:, :2]], "a contiguous tensor"),
        (
            "x: f32[r, d], s: i64 := stride(x, 0) where s % 8 == 0",
            [ones(2, 12)[:, :8]],
            "x: expected s % 8 == 0, got s = 12",
        ),
        (
            "x: out f32[r, d], s: i64 := stride(x, 0)",
            [as_strided(ones(8), (2, 4), (8, 4))],
            "x: expected elements that do not overlap",
        ),
    ],
)
def test_a_tensor_that_breaks_its_declaration(declare, text, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare(text)(*arguments)


def test_what_is_only_read_may_be_read_only_shared_or_broadcast(declare):
    x = read_only(ones(4))
    call = declare("x: f32[d], y: f32[r, d], s: i64 := stride(y, 0)")
    assert call(x, np.broadcast_to(x, (3, 4)))[:3] == [x.ctypes.data, x.ctypes.data, 0]


def test_an_empty_tensor_has_no_layout_and_overlaps_nothing(calls):
    x = misaligned()
    assert calls.axpy(1.0, x[:0:2], x[:0]).size == 0


def test_the_columns_of_one_matrix_do_not_overlap(declare):
    call = declare("q: inout f32[r, a], k: out f32[r, b], s: i64 := stride(q, 0) + stride(k, 0)")
    fused = ones(3, 12)
    assert call(fused[:, :8], fused[:, 8:])[2] == 24
    with pytest.raises(ValueError, match="k: expected memory of its own, got memory shared with q"):
        call(fused[:, :9], fused[:, 8:])


MEMORY = np.arange(400, dtype="f4")
VIEWS = st.builds(
    lambda start, shape, steps: as_strided(MEMORY[start:], shape, [4 * step for step in steps]),
    st.integers(0, 12),
    st.tuples(*[st.integers(1, 3)] * 3),
    st.tuples(st.sampled_from([0, 1, 6, 12, 24]), st.sampled_from([1, 2, 4, 6]), st.just(1)),
)


@settings(max_examples=500)
@given(VIEWS, VIEWS, st.sampled_from(["0", "1", "01"]))
def test_what_is_accepted_is_where_c_will_look_and_shares_nothing(declare, x, y, loose):
    strides = [f"stride(y, {axis})" if str(axis) in loose else None for axis in range(2)]
    call = declare(
        f"s1: i64 := {strides[1] or 'c'}, s0: i64 := {strides[0] or 's1 * b'}, "
        "y: out f32[a, b, c], x: f32[d, e, f], t: i64 := stride(x, 0) + stride(x, 1)"
    )
    try:
        s1, s0, *_ = call(y, x)
    except ValueError:
        return
    assert (as_strided(y, y.shape, (4 * s0, 4 * s1, 4)) == y).all()
    assert len(set(y.flat)) == y.size
    assert not np.shares_memory(x, y)
