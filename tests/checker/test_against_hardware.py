"""The virtual GPU against a real one: the same PTX, on the same words, gives the same bits."""

import ml_dtypes
import numpy as np
import pytest

from kbuild.checker.settings import RunSettings, VirtualGpu
from tests.checker.engine import HEADER, Engine, Hardware
from tests.checker.instructions import COMMON, awkward_words, body_for, each
from tests.devices.device import require_own_run

pytestmark = pytest.mark.gpu

RARE = [
    "<add,sub>.sat.s32 r0, r0, r1",
    "<mad.hi.u,mad.hi.s,mad.hi.sat.s,mad24.lo.s,mad24.hi.u,mad24.hi.sat.s,sad.s>32 r0, r0, r1, r2",
    "mul24.<lo,hi>.<u,s>32 r0, r0, r1",
    "<mul.hi,min,max,div,rem>.<u,s>64 d0, d1, d2",
    "<mul.hi,min,max,div,rem>.<u,s>16 h0, h2, h3",
    "<clz.b,brev.b,cnot.b,bfind.u,bfind.s,bfind.shiftamt.s>32 r0, r0",
    "<clz.b,popc.b,bfind.s>64 r0, d1",
    "<brev.b,abs.s,neg.s>64 d0, d1",
    "bfe.s32 r0, r0, r1, r2",
    "bfi.b32 r0, r0, r1, r2, r3",
    "<szext.clamp.s,szext.wrap.u,bmsk.clamp.b,bmsk.wrap.b>32 r0, r0, r1",
    "shf.<l,r>.clamp.b32 r0, r0, r1, r2",
    "prmt.b32.<f4e,b4e,rc8,ecl,ecr,rc16> r0, r0, r1, r2",
    "<dp4a,dp2a.lo,dp2a.hi>.<u,s>32.<u,s>32 r0, r0, r1, r2",
    "<add,sub>.cc.u32 r0, r0, r1; madc.hi.cc.u32 r1, r1, r2, r3; addc.u32 r5, 0, 0",
    "sub.cc.u32 r0, r0, r1; subc.u32 r1, r2, r3",
    "v<add,sub,avrg,absdiff,min,max><2,4>.<u32.u32.u32,s32.s32.s32.sat> r0, r0, r1, r2",
    "vset<2,4>.<u32.u32,s32.s32>.<lt,ne> r0, r0, r1, r2",
    "<add,sub,mul,div>.<rz,rm,rp><,.ftz>.f32 r0, r0, r1",
    "<add,mul>.sat.f32 r0, r0, r1",
    "fma.<rz,rm,rp,rn.sat>.f32 r0, r0, r1, r2",
    "<rcp,sqrt>.<rz,rm,rp,rn.ftz>.f32 r0, r0",
    "<min.NaN,max.NaN,copysign>.f32 r0, r0, r1",
    "testp.<finite,infinite,number,notanumber,normal,subnormal>.f32 p0, r0",
    "<add,sub,mul,div>.<rn,rz,rp>.f64 d0, d1, d2",
    "<min,max,copysign>.f64 d0, d1, d2",
    "fma.<rn,rm>.f64 d0, d1, d2, d3",
    "<neg,abs,sqrt.rn,rcp.rn>.f64 d0, d1",
    "<add,mul>.<ftz,sat>.f16x2 r0, r0, r1",
    "<min,max><,.NaN>.<f,bf>16x2 r0, r0, r1",
    "<neg,abs>.<f,bf>16x2 r0, r0",
    "fma.rn.relu.<f,bf>16x2 r0, r0, r1, r2",
    "fma.rn.<f,bf>16 h0, h1, h2, h1",
    "set.<lt,ne>.<u32,f32>.<f32,s32> r0, r0, r1",
    "set.<eq,gtu>.<f16x2,u32>.f16x2 r0, r0, r1",
    "slct.b32.<s32,f32> r0, r0, r1, r2",
    "cvt.<rni,rzi,rmi,rpi>.<s32,u32,s16,u8,f32>.f32 r0, r0",
    "cvt.<rni,rzi>.<s,u>64.f32 d0, r0",
    "cvt.<rni,rzi>.<s,u>32.f64 r0, d1",
    "cvt.<rzi.s64,rzi.u64,rmi.f64>.f64 d0, d1",
    "cvt.<rni,rzi>.<s32,u32>.f16 r0, h1",
    "cvt.<rn,rz,rm,rp>.f32.<s64,u64,f64> r0, d1",
    "cvt.<rz,rm,rp>.f32.<s,u>32 r0, r0",
    "cvt.<rn,rp>.f64.<s,u>64 d0, d1",
    "cvt<,.ftz>.f64.f32 d0, r0",
    "cvt.<rz,rm,rp,rn.sat>.f16.f32 h0, r0",
    "cvt.rn.f16.<s32,u32> h0, r0",
    "cvt.rn.f16.f64 h0, d1",
    "cvt.<rz,rn.relu,rn.satfinite>.<f,bf>16x2.f32 r0, r0, r1",
    "cvt.<sat.f32,rna.tf32>.f32 r0, r0",
    "cvt.sat.<u8,s8,u16,s16,u32>.s32 r0, r0",
    "cvt.pack.sat.<u8,s8,u4,s4>.s32.b32 r0, r0, r1, r2",
]
FP8 = [
    "cvt.rn.satfinite<,.relu>.<e4m3,e5m2>x2.f32 h0, r0, r1",
    "cvt.rn.satfinite.<e4m3,e5m2>x2.f16x2 h0, r0",
    "cvt.rn.f16x2.<e4m3,e5m2>x2 r0, h1",
]
SINCE_SM_90 = [pattern for pattern in COMMON if pattern.startswith("<add,sub,mul>.<f,bf>")]
COLLECTIVE = [
    "shfl.sync.<up,down,bfly,idx>.b32 r0|p0, r0, r1, <0,31,0x181F,0x1000>, -1",
    "setp.lt.s32 p2, r5, 0; vote.sync.<all,any,uni>.pred p0, p2, -1",
    "setp.lt.s32 p2, r5, 0; vote.sync.ballot.b32 r0, !p2, -1",
    "match.any.sync.b32 r0, r0, -1",
    "redux.sync.<add.s,min.s,max.u,xor.b>32 r0, r0, -1",
    "movmatrix.sync.aligned.m8n8.trans.b16 r0, r0",
]
# A shape, the types of the sums and the factors, and how many registers hold a and b.
PRODUCTS = [
    ("m16n8k16", "f32", "f16", 4, 2),
    ("m16n8k8", "f32", "f16", 2, 1),
    ("m16n8k16", "f32", "bf16", 4, 2),
    ("m16n8k8", "f32", "bf16", 2, 1),
    ("m16n8k16", "f16", "f16", 4, 2),
    ("m16n8k8", "f32", "tf32", 4, 2),
    ("m16n8k4", "f32", "tf32", 2, 1),
    ("m16n8k32", "s32", "s8", 4, 2),
    ("m16n8k16", "s32", "u8", 2, 1),
    ("m16n8k64", "s32", "s4", 4, 2),
    ("m16n8k32", "f32", "e4m3", 4, 2),
]
FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
}


@pytest.fixture(scope="module")
def pair(request, tmp_path_factory):
    require_own_run(request.session)
    real = Hardware()
    imitated = VirtualGpu.named("{}.{}".format(*real.capability))
    virtual = Engine(tmp_path_factory.mktemp("engine"), RunSettings(imitated))
    target = "sm_{}{}".format(*min(real.capability, (9, 0)))
    real.header = virtual.header = HEADER.replace("sm_80", target)
    return real, virtual


def require(pair, capability):
    if pair[0].capability < capability:
        pytest.skip("this GPU lacks the instruction")


def differences(pair, body, words):
    """How many rows differ, and the first few: as given, from the GPU, and from the engine."""
    real, virtual = (driver.compute(body, words) for driver in pair)
    rows = np.flatnonzero((real != virtual).any(axis=1))
    shown = [[" ".join(map(hex, x[row])) for x in (words, real, virtual)] for row in rows[:3]]
    return (len(rows), shown) if shown else None


@pytest.mark.parametrize("pattern", [*COMMON, *RARE, *FP8])
def test_an_instruction(pair, pattern):
    require(pair, (8, 9) if pattern in FP8 else (9, 0) if pattern in SINCE_SM_90 else (8, 0))
    words = awkward_words()
    exact = [instruction for instruction in each(pattern) if ".approx" not in instruction]
    found = {instruction: differences(pair, body_for(instruction), words) for instruction in exact}
    assert {instruction: rows for instruction, rows in found.items() if rows} == {}


@pytest.mark.parametrize("instruction", [one for pattern in COLLECTIVE for one in each(pattern)])
def test_a_collective(pair, instruction):
    body = f"mov.pred p0, 0; {instruction}; selp.b32 r5, 1, 0, p0"
    assert differences(pair, body, awkward_words()) is None


@pytest.mark.parametrize("spread", [1, 6])
@pytest.mark.parametrize(("shape", "sums", "factors", "a", "b"), PRODUCTS)
def test_a_tensor_core_product(pair, shape, sums, factors, a, b, spread):
    if factors == "e4m3":
        require(pair, (8, 9))
    rng, rows = np.random.default_rng(spread), 4096

    def random(name, registers):
        if name not in FLOATS:
            return rng.integers(0, 2**32, (rows, registers), np.uint32)
        size = rows, registers * 4 // np.dtype(FLOATS[name]).itemsize
        values = rng.normal(size=size) * 2.0 ** rng.integers(-spread, spread, size)
        return values.astype(FLOATS[name]).view(np.uint32)

    parts = [random(sums, 2 if sums == "f16" else 4), random(factors, a), random(factors, b)]
    numbers = iter(range(99))
    held, left, right = (
        "{" + ",".join(f"r{next(numbers)}" for _ in range(part.shape[1])) + "}" for part in parts
    )
    opcode = f"mma.sync.aligned.{shape}.row.col.{sums}.{factors}.{factors}.{sums}"
    assert differences(pair, f"{opcode} {held}, {left}, {right}, {held}", np.hstack(parts)) is None
