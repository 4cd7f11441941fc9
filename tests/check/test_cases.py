"""The sizes, types and layouts that are generated from a declaration, and the comparison."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbuild.calls.parser import parse
from kbuild.checker import comparison
from kbuild.checker.cases import HUGE, LARGE, example_cases, generated_cases
from kbuild.checker.inputs import AuthorFault, AuthorFunction, made_inputs, random_inputs

ROWS = "y: out f32[rows, d], x: f32[rows, d], ld: i64 := stride(x, 0), w: f32[d]?"


def values(text, *names, **options):
    cases = generated_cases(parse(text), **options)
    return {tuple(case.numbers[name] for name in names) for case in cases}


def test_sizes_are_empty_one_odd_and_large():
    assert {(0,), (1,), (3,), (256,), (LARGE,), (HUGE,)} <= values("x: f32[n]", "n")
    assert {(0, 5), (3, 0), (LARGE, 5), (3, LARGE)} <= values(ROWS, "rows", "d")
    assert [s for s in values(ROWS, "rows", "d", partly_empty=False) if 0 in s] == [(0, 0)]


def test_each_type_flag_alternative_and_limit_is_met():
    text = "T: f32|f16, U: i8|u8, x: T[n, d], y: out U[n], on: bool where d in (64, 96), n <= 1000"
    types = {tuple(case.types.values()) for case in generated_cases(parse(text))}
    assert types == {("f32", "i8"), ("f32", "u8"), ("f16", "i8"), ("f16", "u8")}
    assert values(text, "d") == {(64,), (96,)}
    assert values(text, "on") == {(0,), (1,)}
    assert max(values(text, "n")) == (1000,)


def test_strides_have_gaps_and_optional_tensors_are_left_out():
    cases = generated_cases(parse(f"{ROWS} where ld % 8 == 0"))
    assert {case.absent for case in cases} == {frozenset(), frozenset("w")}
    assert any(case.numbers["ld"] > case.numbers["d"] for case in cases)
    assert all(case.numbers["ld"] % 8 == 0 for case in cases)


@settings(max_examples=10)
@given(st.integers(1, 300), st.integers(1, 64), st.integers(1, 500))
def test_every_case_satisfies_where(multiple, group, least):
    found = values(
        f"x: f32[m, k], s: f32[k / g], g: i32 where m % {multiple} == 0, g == {group}, "
        f"k % g == 0, k >= {least}",
        *("m", "k", "g"),
    )
    assert any(m for m, _, _ in found)
    assert all(m % multiple == k % g == 0 and g == group and k >= least for m, k, g in found)


def test_a_size_that_follows_from_another_does_not_keep_it_small():
    assert (259, 519) in values("x: f32[n], y: out f32[m] where m == 2 * n + 1", "n", "m")
    room = "room: scratch u8[size], x: f32[n] where size >= 64 * n + 1024"
    assert {(0,), (1,), (35,)} <= values(room, "n")


def test_an_example_is_completed_or_not_at_all():
    (case,) = example_cases(parse(f"{ROWS}, eps: f32"), {"d": 10**6, "ld": 10**6 + 999, "eps": 2})
    assert (case.numbers, case.floats) == ({"rows": 3, "d": 10**6, "ld": 10**6 + 999}, {"eps": 2})
    assert example_cases(parse(ROWS), {"rows": 2, "d": 8, "ld": 7}) == []
    assert generated_cases(parse("x: f32[n] where n > 3, n < 2")) == []


def made(tmp_path, body):
    (tmp_path / "checks.py").write_text(f"import numpy as np\n{body}", "utf-8-sig")
    declaration, rng = (
        parse("y: out f32[n], x: f32[n], at: i32[n], k: i32"),
        np.random.default_rng(0),
    )
    random = random_inputs(declaration, *example_cases(declaration, {}), rng)
    return made_inputs(AuthorFunction("inputs", "checks.py:make", tmp_path), random, rng)


def test_a_maker_may_work_in_place_and_choose_other_sizes(tmp_path_factory):
    inputs = made(tmp_path_factory.mktemp("a"), "def make(at): at[:] = 2")
    assert inputs.arrays["at"].tolist() == [2, 2, 2]
    inputs = made(tmp_path_factory.mktemp("b"), "def make(): return {'at': np.arange(7), 'k': 9}")
    assert (inputs.arrays["x"].shape, inputs.arrays["at"].dtype) == ((7,), np.int32)
    assert inputs.scalars == {"k": 9}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def other(): pass", "no function make"),
        ("def make(:", "SyntaxError"),
        ("def make(count): pass", "takes count"),
        ("def make(): return 1 / 0", r"ZeroDivisionError.*line 2"),
        ("def make(): return [1]", "returned a list"),
        ("def make(): return {'z': 1}", "gave z"),
        ("def make(): return {'x': 'text'}", "not an array"),
        ("def make(): return {'x': [1, [2, 3]]}", "x as a list that NumPy does not take"),
        ("def make(): return {'x': np.ones(3) * 1j}", "of complex128"),
        ("def make(): return {'k': [1, 2]}", "not a whole number"),
        ("def make(): return {'n': 2.5}", "n as 2.5, not a whole number"),
        ("def make(): return {'k': 2**40}", "does not allow"),
        ("def make(): import pytest; pytest.skip('why')", "raised Skipped: why"),
        ("import pytest; pytest.importorskip('absent')", "cannot be imported: Skipped"),
        ("def make(): return {'x': np.ones((3, 2))}", r"shape \[3, 2\]"),
    ],
)
def test_a_function_that_cannot_be_used_is_named(tmp_path, body, words):
    with pytest.raises(AuthorFault, match=words):
        made(tmp_path, body)


@pytest.mark.parametrize("element", comparison.TOLERANCES)
def test_rounding_is_tolerated_and_no_more(element):
    exact, tolerance = np.random.default_rng(0).normal(size=1000), comparison.TOLERANCES[element]

    def wrong(values):
        rounded = values.astype(comparison.dtype_of(element))
        return comparison.wrong_floats(rounded, exact, tolerance, 0).any()

    assert not wrong(exact * (1 + tolerance / 4))
    assert wrong(exact * (1 + 4 * tolerance))
    assert wrong(np.where(np.arange(1000) == 5, np.nan, exact))


def test_special_values_must_be_the_same():
    expected = np.array([np.nan, np.inf, np.inf, np.inf, np.nan])
    actual = np.array([np.nan, np.inf, -np.inf, 1, 1], np.float32)
    with np.errstate(invalid="ignore"):
        assert comparison.wrong_floats(actual, expected, 1, 1).tolist() == [0, 0, 1, 1, 1]
    large = np.array([2**62], np.int64)
    assert comparison.wrong_integers(large + 1, large, None).all()
