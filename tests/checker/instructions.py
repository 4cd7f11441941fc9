"""Instructions by the pattern, the code that goes around one, and the words that it is given."""

import itertools
import re

import numpy as np

ONE, NAN = 0x3F800000, 0x7FFFFFFF

# r0 to r5 are also the halves of d1 to d3, and the low halves of r0 to r2 are h1 to h3.
SET_UP = """mov.b64 d1, {r0, r1}; mov.b64 d2, {r2, r3}; mov.b64 d3, {r4, r5}; mov.b64 d0, 0;
    cvt.u16.u32 h1, r0; add.u16 h2, h1, h1; cvt.s8.s32 h3, r2; mov.b16 h0, 0; mov.pred p0, 0;
    mov.pred p1, 0; setp.lt.s32 p2, r5, 0; setp.ne.u32 p1, j, 7; @p1 """
KEEP = "; mov.b64 {r2, r3}, d0; cvt.u32.u16 r4, h0; selp.b32 r5, 1, 0, p0"
# Those that have vector code. `#` is the predicate that a comparison may be combined with.
COMMON = [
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
    "lg2.approx<,.ftz>.f32 r0, r0",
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


def each(pattern):
    """`a<b,c>` is `ab` and `ac`."""
    parts = [part.split(",") for part in re.split(r"[<>]", pattern)]
    parts[::2] = [[",".join(part)] for part in parts[::2]]
    return ["".join(choice) for choice in itertools.product(*parts)]


def body_for(instruction):
    combines = re.search(r"\.(xor|and|or)\.", instruction)
    return SET_UP + instruction.replace("#", ", !p2" if combines else "") + KEEP


def awkward_words():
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
