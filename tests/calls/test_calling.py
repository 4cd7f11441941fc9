"""What C receives from a declared call, and what comes back."""

import inspect
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbuild.calls.binding import Calls, OpenUnit
from kbuild.calls.errors import CallFailed
from kbuild.calls.parser import parse

pytestmark = pytest.mark.slow


def ones(*shape):
    return np.ones(shape, "f4")


def test_arguments_come_in_order_or_by_name_and_the_output_returns(calls):
    y = ones(3)
    assert calls.axpy(2, np.arange(3, dtype="f4"), y) is y
    assert calls.axpy(y=y, x=ones(3), a=np.float32(-1)).tolist() == [0, 2, 4]
    assert str(inspect.signature(calls.row_sums)) == "(sums, x, bias=None, scale=1.0)"
    assert "y: inout f32[n]\n\nRequires n <= 1000.\nReturns y." in calls.axpy.__doc__
    with pytest.raises(TypeError, match=r"axpy\(\) missing .* 'y'"):
        calls.axpy(1.0, y)


def test_several_outputs_are_a_tuple(calls):
    x, low, high = np.arange(5, dtype="i4"), np.empty(2, "i4"), np.empty(3, "i4")
    assert [each.tolist() for each in calls.split(x, low, high)] == [[0, 1], [2, 3, 4]]
    assert calls.split(x, low)[1] is None


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_types_leading_axes_gaps_and_defaults(calls, kind):
    x = np.arange(48, dtype=kind).reshape(2, 3, 8)[..., :5]
    assert (calls.row_sums(np.empty((2, 3), kind), x) == x.sum(-1)).all()
    assert calls.row_sums(np.empty((), kind), x[0, 0], np.ones(1, kind), scale=2) == 21
    assert calls.row_sums(np.empty(2, kind), x[0, :2, :0]).tolist() == [0, 0]


def test_each_integer_arrives_at_both_ends_of_its_range(calls):
    got = np.empty(5, "u8")
    lowest, highest = (
        [-(2**31), -(2**63), 0, 0, False],
        [2**31 - 1, 2**63 - 1, 2**32 - 1, 2**64 - 1],
    )
    assert calls.widths(*lowest, got).view("i8").tolist() == lowest
    assert calls.widths(*highest, np.True_, got).tolist() == [*highest, 1]


def test_arguments_past_the_registers_keep_their_places(calls):
    values = [-place if place % 3 == 1 else place + 0.5 for place in range(33)]
    assert calls.mixed(*values, np.empty(33)).tolist() == values


def test_an_argument_may_have_any_name(calls):
    named = {"in": ones(2), "out": ones(2), "lambda": 5, "p0": 10, "self": 20, "where": 40}
    assert calls.words(**named, stride=80).tolist() == [155, 155]
    assert calls.words(ones(1), out=ones(1), checked=False).tolist() == [-1]
    assert calls.words(in_=ones(1), lambda_=4, out=ones(1)).tolist() == [3]
    assert list(inspect.signature(calls.words).parameters)[:3] == ["in_", "lambda_", "out"]
    with pytest.raises(TypeError, match="words: out: expected an argument, got none"):
        calls.words(ones(1))


def test_a_tensor_that_is_left_out_is_null_and_has_no_size(declare):
    call = declare("T: f32|f64, x: T[n]?, n: i32, step: i64 := stride(x, 0)")
    assert call()[:4] == [0, 0, 0, 0]
    x = np.ones(9)[::3]
    assert call(x)[:4] == [1, x.ctypes.data, 3, 3]


def test_a_producer_whose_export_takes_no_arguments(calls):
    class Oldest:
        def __dlpack__(self):
            return ones(2).__dlpack__()

    assert calls.axpy(1.0, Oldest(), ones(2)).tolist() == [2, 2]


def test_scratch_may_be_longer_or_give_its_own_size(declare):
    call = declare("x: f32[n], room: scratch f32[n, 2]")
    call(ones(3), ones(6)), call(ones(3), ones(4, 5))
    with pytest.raises(
        ValueError, match=r"room: expected at least 6 elements, for \[n, 2\], got 5"
    ):
        call(ones(3), ones(5))
    assert declare("size: i64, room: scratch f32[size]")(ones(7))[0] == 7


def test_a_value_may_use_a_later_one_and_a_condition_guards_it(declare):
    call = declare("a: i64 := b + 1, b: i64 := 12 / n, n: i32 where n > 0, a < 9")
    assert call(4)[:3] == [4, 3, 4]
    with pytest.raises(ValueError, match=r"^record: expected n > 0, got n = 0$"):
        call(0)
    with pytest.raises(ValueError, match="expected a < 9, got a = 13"):
        call(1)


EDGES = st.sampled_from([0, 1, -1, 7, -7, 2**31, 2**32, 2**63 - 1, -(2**63)])
FORMULAS = st.recursive(
    st.sampled_from(["a", "b", "a", "b", "3"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from([*(f"({{}} {o} {{}})" for o in "+-*/%"), "cdiv({}, {})", "min({}, -{})"]),
        inner,
        inner,
    ),
    max_leaves=6,
)


@given(FORMULAS, EDGES, EDGES)
def test_both_evaluators_agree(declare, formula, a, b):
    text = f"value: i64 := {formula} + 0 * a, a: i64, b: i64"
    try:
        expected = parse(text).computed["value"].evaluate({"a": a, "b": b})
    except ArithmeticError as error:
        cause = "overflow" if isinstance(error, OverflowError) else "division by zero"
    else:
        cause = "fits i64" if expected >= 2**63 else None
    if cause:
        with pytest.raises(ValueError, match=cause):
            declare(text)(a, b)
    else:
        assert declare(text)(a, b)[0] == expected


@pytest.mark.parametrize(
    ("how", "message", "status"),
    [
        (1, "fail: tile too wide", None),
        (2, "fail: it threw a C++ exception that is no std::exception", None),
        (-7, "fail: it returned status -7", -7),
        (100, "fail: no head size 100", 100),
    ],
)
def test_a_failure_raises_and_leaves_nothing_behind(calls, how, message, status):
    with pytest.raises(RuntimeError) as caught:
        calls.fail(how)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.status) == (message, status)
    assert calls.complain(False) is None


def test_an_export_with_no_status_fails_by_its_message_and_prints_nothing(calls, capfd):
    with pytest.raises(CallFailed, match=r"^complain: as you wish \ufffd$"):
        calls.complain(True)
    assert capfd.readouterr().err == ""


def test_two_threads_are_in_one_export_at_once(calls):
    first, second = np.zeros(1, "i4"), np.zeros(1, "i4")
    with ThreadPoolExecutor(2) as pool:
        met = pool.map(calls.meet, [first, second], [second.ctypes.data, first.ctypes.data])
        assert [each[0] for each in met] == [1, 1]


def test_each_thread_gets_its_own_error(calls):
    def reason(how):
        with pytest.raises(CallFailed) as caught:
            calls.fail(how)
        return caught.value.reason

    with ThreadPoolExecutor(4) as pool:
        reasons = list(pool.map(reason, range(100, 900)))
    assert reasons == [f"no head size {how}" for how in range(100, 900)]


def test_no_reference_is_kept(calls):
    x, y = ones(4), ones(4)
    before = sys.getrefcount(x), sys.getrefcount(y)
    calls.axpy(1.0, x, y)
    with pytest.raises(ValueError, match="shared"):
        calls.axpy(1.0, x, x)
    assert (sys.getrefcount(x), sys.getrefcount(y)) == before


def test_a_call_that_is_not_there(calls):
    with pytest.raises(AttributeError, match="declares no call saxpy; it has axpy, row_sums"):
        _ = calls.saxpy
    twins = Calls("demo", [OpenUnit(unit, "cpu", {"f": ""}, None) for unit in "ab"])
    with pytest.raises(AttributeError, match="a and b each declare f"):
        _ = twins.f
