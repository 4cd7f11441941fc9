"""Single instructions: the formulas against known answers, and the vector code against them."""

import itertools
import re

import numpy as np
import pytest

ONE, NAN = 0x3F800000, 0x7FFFFFFF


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


def each(pattern):
    """`a<b,c>` is `ab` and `ac`."""
    parts = [part.split(",") for part in re.split(r"[<>]", pattern)]
    parts[::2] = [[",".join(part)] for part in parts[::2]]
    return ["".join(choice) for choice in itertools.product(*parts)]


# r0 to r5 are also the halves of d1 to d3, and the low halves of r0 to r2 are h1 to h3.
SET_UP = """mov.b64 d1, {r0, r1}; mov.b64 d2, {r2, r3}; mov.b64 d3, {r4, r5}; mov.b64 d0, 0;
    cvt.u16.u32 h1, r0; add.u16 h2, h1, h1; cvt.s8.s32 h3, r2; mov.b16 h0, 0; mov.pred p0, 0;
    mov.pred p1, 0; setp.lt.s32 p2, r5, 0; setp.ne.u32 p1, j, 7; @p1 """
KEEP = "; mov.b64 {r2, r3}, d0; cvt.u32.u16 r4, h0; selp.b32 r5, 1, 0, p0"
INSTRUCTIONS = [
    "<add,sub,mul.lo,mul.hi,min,max,div,rem,shr>.<u,s>32 r0, r0, r1",
    "<add,sub,mul.lo>.u16 h0, h2, h3",
    "<shl.b,shr.u,shr.s>16 h0, h2, r1",
    "<and,or,xor,shl>.b32 r0, r0, r1",
    "<neg.s,abs.s,not.b,popc.b>32 r0, r0",
    "<mad.lo.s32,bfe.u32,prmt.b32,shf.l.wrap.b32,shf.r.wrap.b32,dp4a.u32.s32> r0, r0, r1, r2",
    "<bfi.b32 r0,lop3.b32 r0>, r3, r1, r2, 22",
    "mul.wide.<u,s>32 d0, r0, r1",
    "mad.wide.<u,s>32 d0, r0, r1, d2",
    "mul.wide.u16 r0, h2, h3",
    "<add.s,sub.s,and.b,or.b,xor.b,mul.lo.s>64 d0, d1, d2",
    "<shl.b,shr.u,shr.s>64 d0, d1, r2",
    "<add,sub,mul,div.rn,min,max><,.ftz>.f32 r0, r0, r1",
    "fma.rn<,.ftz>.f32 r0, r0, r1, r2",
    "<neg,abs,rcp.rn,rcp.approx.ftz,sqrt.rn,rsqrt.approx,ex2.approx,ex2.approx.ftz>.f32 r0, r0",
    "<add,sub,mul>.<f,bf>16x2 r0, r0, r1",
    "fma.rn.<f,bf>16x2 r0, r0, r1, r2",
    "cvt.<rn.f32.s32,rn.f32.u32,rzi.s32.f32,rzi.ftz.s32.f32,s32.s8,u8.s32> r0, r0",
    "cvt.<s64.s32,u64.u16,s64.u32> d0, r0",
    "cvt.f32.<f,bf>16 r0, h1",
    "cvt.rn.<f,bf>16.f32 h0, r0",
    "cvt.rn.<f,bf>16x2.f32 r0, r0, r1",
    "setp.<eq,lt,ge.xor>.<u,s>32 p0, r0, r1#",
    "setp.<ne,le>.<u,s>16 p0, h2, h3",
    "setp.<eq,gt>.<u,s>64 p0, d1, d2",
    "setp.<ne,ltu,nan,gt.and><,.ftz>.f32 p0, r0, r1#",
    "<and,xor>.pred p0, p1, !p2",
    "selp.b64 d0, d1, d2, p2",
]


@pytest.fixture(scope="module")
def words():
    """Random bits, floats of ordinary sizes, and the edges of every type."""
    rng = np.random.default_rng(0)
    edges = [0, 1, 8, 31, 32, 33, 63, 64, 255, 0x8000, 0x7C00FC00, 0x7F80FF80, 0x03FF0001, ONE]
    edges += [0x007FFFFF, 0x00800000, 0x4F000000, 0x477FF000, 0x7F800000, NAN]
    shape = (4096, 6)
    kinds = [
        rng.integers(0, 2**32, shape),
        rng.normal(size=shape).astype(np.float32).view(np.uint32),
        rng.choice(edges, shape) | rng.choice([0, 2**31], shape),
        -rng.choice(edges, shape) % 2**32,
    ]
    return np.choose(rng.integers(0, len(kinds), shape), kinds)


@pytest.mark.parametrize("pattern", INSTRUCTIONS)
def test_the_vector_code_agrees_with_the_formulas(engines, words, pattern):
    for instruction in each(pattern):
        combines = re.search(r"\.(xor|and)\.", instruction)
        body = SET_UP + instruction.replace("#", ", !p2" if combines else "") + KEEP
        expected = engines["none"].compute(body, words)
        for vectors, engine in engines.items():
            differs = (engine.compute(body, words) != expected).any(axis=1)
            assert not differs.any(), (vectors, instruction, [*map(hex, words[differs][0])])
