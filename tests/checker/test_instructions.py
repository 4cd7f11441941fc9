"""Single instructions: the formulas against known answers, and the vector code against them."""

import pytest

from tests.checker.instructions import COMMON, NAN, ONE, awkward_words, body_for, each


@pytest.mark.parametrize(
    ("body", "inputs", "answer"),
    [
        ("bfe.s32 r0, r0, r1, r2", (0xF00, 8, 4), 0xFFFFFFFF),
        ("bfi.b32 r0, r0, r1, 28, 8", (0xAB, 0x11111111), 0xB1111111),
        ("prmt.b32 r0, r0, r1, 0x8B41", (0x80332211, 0x77665544), 0x00FF4422),
        ("prmt.b32.b4e r0, r0, r1, 1", (0x33221100, 0x77665544), 0x66770011),
        ("shf.r.clamp.b32 r0, r0, r1, 40", (1, 2), 2),
        ("shr.s32 r0, r0, 99", (0x80000000,), 0xFFFFFFFF),
        ("lop3.b32 r0, r0, r1, r2, (0xF0 & 0xCC) | 0xAA", (0b1100, 0b1010, 0b0001), 0b1001),
        ("bfind.s32 r0, r0", (0xFFFFFFF0,), 3),
        ("fns.b32 r0, r0, 1, 2", (0b101101,), 3),
        ("add.sat.s32 r0, r0, r0", (0x7F000000,), 0x7FFFFFFF),
        ("mul24.hi.s32 r0, r0, r1", (0xFFFFFF, 0x10000), 0xFFFFFFFF),
        ("div.s32 r0, r0, -1", (0x80000000,), 0x80000000),
        ("rem.s32 r0, r0, 3", (-7 % 2**32,), 0xFFFFFFFF),
        ("dp2a.hi.s32.u32 r0, r0, r1, 1", (0xFFFF0002, 0x05FF0000), 2 * 255 - 5 + 1),
        ("sub.cc.u32 r0, r0, r1; subc.u32 r0, 10, 0", (1, 2), 9),
        ("cvt.pack.sat.s8.s32.b32 r0, r0, r1, r2", (300, -2 % 2**32, 0xABCD), 0xABCD7FFE),
        ("cvt.sat.u8.s32 r0, r0", (-1 % 2**32,), 0),
        ("cvt.rni.s32.f32 r0, 2.5", (0,), 2),
        ("cvt.rzi.u32.f32 r0, r0", (NAN,), 0),
        ("cvt.rna.tf32.f32 r0, r0", (ONE + 0x1000,), ONE + 0x2000),
        ("cvt.rp.f32.u32 r0, r0", (2**24 + 1,), 0x4B800001),
        ("cvt.rn.relu.f16x2.f32 r0, 1.0, -1.0", (0,), 0x3C000000),
        ("cvt.rn.satfinite.e4m3x2.f32 h0, 1e9, 0.001; cvt.u32.u16 r0, h0", (0,), 0x7E01),
        ("mov.b16 h0, 0x7F38; cvt.rn.f16x2.e4m3x2 r0, h0", (0,), 0x7FFF3C00),
        ("add.rm.f32 r0, 1.0, -1.0", (0,), 0x80000000),
        ("mul.ftz.f32 r0, r0, 2.0", (0x00400000,), 0),
        ("add.sat.f32 r0, r0, r0", (NAN,), 0),
        ("min.f32 r0, r0, r1", (NAN, ONE), ONE),
        ("max.NaN.f32 r0, r0, r1", (NAN, ONE), NAN),
        ("min.f32 r0, r0, r1", (0, 0x80000000), 0x80000000),
        # The product is halfway between two bf16, and the tiny addend decides.
        ("fma.rn.bf16x2 r0, r0, r1, r2", (0x3F88, 0x3F88, 0x0080), 0x3F91),
        ("set.ltu.f32.f32 r0, r0, r0", (NAN,), ONE),
        ("set.gt.u32.f16x2 r0, r0, r1", (0x3C000000, 0x00003C00), 0xFFFF0000),
    ],
)
def test_a_known_answer(engines, body, inputs, answer):
    for engine in engines.values():
        assert hex(engine.compute(body, [inputs])[0, 0]) == hex(answer)


@pytest.mark.parametrize("pattern", COMMON)
def test_the_vector_code_agrees_with_the_formulas(engines, pattern):
    words = awkward_words()
    for instruction in each(pattern):
        body = body_for(instruction)
        expected = engines["none"].compute(body, words)
        for vectors, engine in engines.items():
            differs = (engine.compute(body, words) != expected).any(axis=1)
            assert not differs.any(), (vectors, instruction, [*map(hex, words[differs][0])])
