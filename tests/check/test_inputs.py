"""What an `inputs` function may decide beyond the values: types, optional tensors, no call."""

import numpy as np
import pytest

from kbuild.calls.parser import parse
from kbuild.checker.cases import generated_cases
from kbuild.checker.inputs import AuthorFault, AuthorFunction, Skip, made_inputs, random_inputs

DECLARATION = parse("T: f32|f16, y: out T[n], x: T[n], bias: T[n]?, mask: u8[m]?")


@pytest.fixture
def made(tmp_path):
    def inputs(body, variants=()):
        (tmp_path / "checks.py").write_text(f"def make(variants, absent, skip, n):\n    {body}")
        make, rng = AuthorFunction("inputs", "checks.py:make", tmp_path), np.random.default_rng(0)
        case = next(each for each in generated_cases(DECLARATION) if each.absent == {"bias"})
        return made_inputs(make, random_inputs(DECLARATION, case, rng), rng, variants)

    return inputs


def test_it_keeps_to_the_type_of_a_variant(made):
    inputs = made("return {'T': variants[0]['type']}", [{"type": "f16"}])
    assert inputs.case.types == {"T": "f16"}
    assert inputs.arrays["x"].dtype == np.float16


@pytest.mark.parametrize(
    "body",
    [
        "return {'absent': {'mask'}, 'bias': [7] * n}",
        "absent ^= {'bias', 'mask'}; return {'bias': [7] * n}",
    ],
)
def test_it_chooses_the_optional_tensors(made, body):
    inputs = made(body)
    assert [each.name for each in inputs.present] == ["y", "x", "bias"]
    assert inputs.arrays["bias"].tolist() == [7] * 3
    assert inputs.case.numbers["m"] == 0


def test_it_skips_a_call(made):
    with pytest.raises(Skip, match="not built"):
        made("skip('not built')")


@pytest.mark.parametrize(
    ("body", "words"),
    [("return {'T': 'bf16'}", "T as bf16, not f32|f16"), ("absent.add('x')", "left out x")],
)
def test_what_the_declaration_lacks_is_the_authors_fault(made, body, words):
    with pytest.raises(AuthorFault) as raised:
        made(body)
    assert words in str(raised.value)
