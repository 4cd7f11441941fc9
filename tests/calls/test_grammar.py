"""What a declaration means, and how a bad one is refused."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbuild.calls.errors import BadDeclaration
from kbuild.calls.header import prototype
from kbuild.calls.parser import parse
from kbuild.errors import InvalidRecipe
from kbuild.recipe.reader import load_recipe

NORM = """T: f32|f16|bf16, y: out T[*rows, d], x: T[*rows, d], ldx: i64 := stride(x, 0), w: T[d]?,
    eps: f32 = 1e-6, rows: i32, d: i32, stream -> status where d % 8 == 0, ldx % 8 == 0"""


@pytest.mark.parametrize(
    ("text", "c"),
    [
        ("", "void f(void)"),
        ("-> status", "int f(void)"),
        ("a: f64, b: u32, c: bool,", "void f(double a, uint32_t b, bool c)"),
        ("x: i8[], y: scratch u8[4] align 8?", "void f(const int8_t* x, uint8_t* y)"),
        ("x: e4m3|u8[n], device", "void f(const void* x, int device)"),
        ("stream: i32, device: i64", "void f(int32_t stream, int64_t device)"),
        (
            NORM,
            "int f(int T, void* y, const void* x, int64_t ldx, const void* w, float eps, "
            "int32_t rows, int32_t d, cudaStream_t stream)",
        ),
    ],
)
def test_the_prototype(text, c):
    assert prototype("f", parse(text)) == c


def test_python_passes_what_is_neither_read_nor_computed():
    declaration = parse(NORM)
    assert [each.name for each in declaration.arguments] == ["y", "x", "w", "eps"]
    assert (declaration.sizes, list(declaration.computed)) == (("rows", "d"), ["ldx"])


def test_spacing_is_no_part_of_the_meaning():
    assert parse(NORM.replace(" % ", "%").replace(", ", "\r\n\t,\u00a0")) == parse(NORM)
    assert parse(NORM.replace("1e-6", "1e-5")) != parse(NORM)


@pytest.mark.parametrize(
    ("condition", "holds_for"),
    [
        ("1 <= n < 3", [1, 2]),
        ("n in (0, 2 * 2,)", [0, 4]),
        ("n not in (0, 1, 2) and n != 4", [3]),
        ("n == 0 or 4 / n == 1", [0, 3, 4]),
        ("-n // 2 == -1", [1, 2]),
        ("cdiv(n, 3) + 2 * 3 == min(7, 8, 9)", [1, 2, 3]),
        ("(n + 1) % 2 == max(0, n - 0x3)", [1, 3, 4]),
    ],
)
def test_a_condition(condition, holds_for):
    (parsed,) = parse(f"n: i32 where {condition}").conditions
    assert [n for n in range(5) if parsed.evaluate({"n": n})] == holds_for


@pytest.fixture
def refusal(tmp_path):
    def refusal(call, unit="", export="f"):
        head = '[bundle]\nname = "a"\nversion = "1"\n[units.u]\noperator = "u"\nsources = ["u.c"]'
        (tmp_path / "kbuild.toml").write_text(
            f"{head}\n{unit}\n[units.u.calls]\n{export} = {call}\n"
        )
        with pytest.raises(InvalidRecipe) as caught:
            load_recipe(tmp_path / "kbuild.toml")
        assert caught.value.place.startswith(f"units.u.calls.{export}")
        return str(caught.value)

    return refusal


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x: flaot32[n]", "flaot32 is no element type, and no variable like `T: f32|f16`; did you"),
        ("n: int32", "after `n:`: expected the type of a value"),
        ("n: int32", "did you mean i32?"),
        ("a: f16", "the type of a value"),
        ("x: ouf f32[n]", "did you mean out?"),
        ("x: out f32", "expected a shape"),
        ("x: f32[n -> status", "after `x: f32[n`: expected a comma or `]`, but found '->'"),
        ("x: f32[n, *rows]", "expected a name or a whole number, but found '*'"),
        ("depth: i32, x: f32[dept / 2]", "did you mean depth?"),
        ("a: f32, x: f32[a]", "a is no integer"),
        ("x: f32[x]", "x is no integer"),
        ("n: i32 m: i32", "expected a comma"),
        ("n", "a colon and a type"),
        ("größe: i32", "the name of an argument, but found 'größe'"),
        ("n: i32, n: i64", "n is declared 2 times"),
        ("stream, stream", "stream is declared 2 times"),
        ("-> int", "expected `status`"),
        ("n: i32 where n", "expected a comparison"),
        ("n: i32 where open(n) > 0", "expected a function, but found 'open'"),
        ("n: i32 where cdiv(n) > 0", "expected 2 in these brackets"),
        ("n: i32 where n > 1.5", "a whole number"),
        ("n: u32 = -1", "-1 does not fit u32"),
        ("a: f32 = 1e39", "1e39 does not fit f32"),
        ("n: i32 = 4, x: f32[n]", "take its default away"),
        ("a: f32 := 1", "must be an integer"),
        ("a: i32 := b, b: i32 := a + 1", "computed from itself"),
        ("x: f32[1 / 0]", "has no value"),
        ("x: f32[n], s: i64 := stride(x, 1)", "has no axis 1"),
        ("xs: f32[n], s: i64 := stride(x, 0)", "did you mean xs?"),
        ("x: scratch f32[n], s: i64 := stride(x, 0)", "always contiguous"),
        ("x: f32[n] align 12", "a power of two"),
        ("T: f32|f16", "no tensor has the type T"),
        ("T: f32|f32, x: T[n]", "lists a type twice"),
        ("x: f32[n]?, device", "one tensor must be required"),
        ("x: f32[1, 1, 1, 1, 1, 1, 1, 1, 1]", "over 8 axes"),
        pytest.param(", ".join(f"a{i}: i32" for i in range(65)), "at most 64", id="many"),
        pytest.param(f"x: f32[{'(' * 99}1{')' * 99}]", "nested at most", id="deep"),
        pytest.param(f"x: f32[{'-' * 5000}1]", "at most 200 parts", id="chain"),
        pytest.param("a" * 9000, "at most 8192", id="long"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_place(refusal, text, words):
    assert words in refusal(f'"{text}"')


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("exampels = []", "did you mean examples?"),
        ("examples = [{ row = 3 }]", "examples[0]: row is no size, number or type"),
        ("examples = [{ d = 8 }, { d = 12 }]", "examples[1]: it breaks `where d % 8 == 0`"),
        ("examples = [{ rows = -1 }]", "rows must be a whole number from 0 to 2147483647"),
        ('examples = [{ T = "f64" }]', "T must be f32 or f16 or bf16"),
        ('examples = [{ eps = "small" }]', "eps must be a number"),
        ('reference = "checks.py"', "as in checks.py:reference"),
        ('inputs = "make"', "as in checks.py:inputs"),
        ("tolerance = -1.0", "not negative"),
    ],
)
def test_a_fault_in_the_long_form(refusal, keys, words):
    assert words in refusal(f'{{ signature = "{parse(NORM).text}", {keys} }}')


def test_a_unit_for_the_cpu_has_no_stream(refusal):
    assert "has no GPU" in refusal('"stream"', unit='device = "cpu"')


@pytest.mark.parametrize("export", ["delete", "__dict__"])
def test_a_name_that_no_call_can_have(refusal, export):
    assert "name" in refusal('""', export=export)


WORDS = "x n T : := = , | [ ] ( ) * ? - / -> < in or 0 1 i32 f32 out status where stride stream"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=6), st.integers(0, len(NORM)))
def test_a_spoilt_declaration_is_read_or_refused(words, place):
    with contextlib.suppress(BadDeclaration):
        assert prototype("f", parse(f"{NORM[:place]} {' '.join(words)} {NORM[place:]}"))
