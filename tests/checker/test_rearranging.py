"""Unless it computes lane by lane, the engine takes moves out of a kernel, and runs only once
what is the same in every block. That must not show."""

import random

import numpy as np
import pytest

from tests.checker.instructions import awkward_words

STEPS = [
    *["mov.b32 {to}, {a}"] * 4,
    "mov.b32 {to}, 7",
    "mov.b32 {to}, %tid.x",
    "mov.b32 {to}, %ctaid.x",
    "mul.lo.u32 {to}, {a}, 5",
    "{{ .reg .pred p; setp.lt.u32 p, {a}, 9; selp.b32 {to}, 1, 2, p; @p not.b32 r2, r2; }}",
    "mad.lo.u32 {to}, {a}, 3, {b}",
    "@p0 sub.u32 {to}, {a}, {b}",
    "@p0 mov.b32 {to}, {a}",
    "{{ .reg .b16 l, u; .reg .f32 x, y; mov.b32 {{l, u}}, {a}; add.u32 r0, r0, 1;"
    "   cvt.f32.f16 x, l; cvt.f32.f16 y, u; sub.u32 {to}, x, y; }}",
    "{{ .reg .b16 l, u; mov.b32 {{l, u}}, {a}; cvt.f32.f16 {to}, l; cvt.f32.f16 r1, u; }}",
]


def random_steps(rng, known, temporaries, depth=0):
    """Most registers are written once, as nvcc has it. Lanes branch and loop apart."""
    known = list(known)
    for _ in range(rng.randrange(4, 12)):
        a, b, number = rng.choice(known[-4:]), rng.choice(known), next(temporaries)
        if depth < 2 and rng.random() < 0.15:
            inner = "".join(random_steps(rng, known, temporaries, depth + 1))
            yield rng.choice(
                [
                    f"setp.lt.u32 p0, {a}, {b}; @p0 bra L{number}; {inner} L{number}:",
                    f"and.b32 t{number}, j, 3; L{number}: {inner} sub.s32 t{number}, t{number}, 1;"
                    f"setp.gt.s32 p0, t{number}, 0; @p0 bra L{number};",
                ]
            )
            continue
        step = rng.choice(STEPS)
        to = f"r{rng.randrange(6)}" if "@" in step or rng.random() < 0.4 else f"t{number}"
        yield step.format(to=to, a=a, b=b) + ";"
        yield f"xor.b32 r5, r5, {b};" * (rng.random() < 0.3)
        known.append(to)


@pytest.mark.parametrize("seed", range(4))
def test_a_rearranged_kernel_gives_the_same(engines, seed):
    rng, words = random.Random(seed), awkward_words()[:96]  # for three blocks
    for _ in range(100):
        steps = "".join(random_steps(rng, [f"r{i}" for i in range(6)], iter(range(2000))))
        body = f".reg .b32 t<2000>; setp.lt.u32 p0, r0, r1; {steps} mov.b32 j, j"
        expected = engines["none"].compute(body, words)
        np.testing.assert_array_equal(engines["avx512"].compute(body, words), expected, steps)


@pytest.mark.parametrize("between", ["", "add.u32 r3, r3, 1;"])
@pytest.mark.parametrize(("half", "kinds"), [("r1", []), ("r2", ["UninitializedRead"])])
def test_a_pair_that_is_converted_in_place_keeps_its_marks_apart(engine, between, half, kinds):
    kernel = engine.load(
        f"""{engine.header}.entry k(.param .u64 out) {{
          .shared .align 4 .b8 pair[4]; .reg .b16 h<2>; .reg .b32 r<4>; .reg .pred p;
          st.shared.b16 [pair], 0; ld.shared.b32 r0, [pair]; mov.b32 {{h0, h1}}, r0;
          cvt.f32.f16 r1, h0; {between} cvt.f32.f16 r2, h1; setp.eq.b32 p, {half}, 1; @p trap;
        }}""".encode()
    )
    engine.launch(kernel, np.zeros(1), 1, 1)
    assert [finding.kind for finding in engine.findings()] == kinds
