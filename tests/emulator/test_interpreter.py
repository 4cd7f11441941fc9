"""The interpreter on hand-written PTX. Expected values come from the PTX manual's definitions."""

import numpy as np
import pytest

from tests.emulator.emulator import Launch
from tests.emulator.memory import DeviceMemory
from tests.emulator.ptx.faults import (
    Deadlock,
    Misaligned,
    OutOfBounds,
    Race,
    Trap,
    UnknownInstruction,
)
from tests.emulator.ptx.parser import Module
from tests.emulator.ptx.scheduler import run_grid
from tests.emulator.ptx.schedules import IN_STEP, LATE_COPIES, ahead, behind

# %rd0 is the buffer, %r0 the thread's index in the grid and %rd1 the address of its word.
PROGRAM = """
.extern .shared .align 16 .b8 dynamic[];
.visible .entry test(.param .u64 buffer)
{
    .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<16>; .reg .f32 %f<8>; .reg .b64 %rd<4>;
    .shared .align 4 .b8 fixed[256];
    ld.param.u64 %rd0, [buffer];
    mad.lo.s32 %r0, %ctaid.x, %ntid.x, %tid.x;
    mad.wide.u32 %rd1, %r0, 4, %rd0;
    BODY
    ret;
}
"""
LANES = np.arange(32)


def run(body, words, *, blocks=1, threads=32, dynamic_shared=0, freed=False, schedule=IN_STEP):
    """Returns the buffer as the kernel leaves it."""
    memory, content = DeviceMemory(), np.array(words, np.uint32)
    address = memory.allocate(content.nbytes)
    memory.allocate(4096)
    buffer = memory.data[address - memory.base :][: content.nbytes].view(np.uint32)
    buffer[:] = content
    if freed:
        memory.release(address)
    kernel = Module(PROGRAM.replace("BODY", body)).kernel("test")
    shape = (blocks, 1, 1), (threads, 1, 1), dynamic_shared
    run_grid(Launch(kernel, *shape, 0, 0, (address.to_bytes(8, "little"),)), memory, schedule)
    return buffer.tolist()


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("div.s32 %r1, -7, 2", -3),
        ("rem.s32 %r1, -7, 2", -1),
        ("shr.s32 %r1, -8, 1", -4),
        ("shr.u32 %r1, -8, 1", 0x7FFFFFFC),
        ("mov.u32 %r2, 40; shl.b32 %r1, 1, %r2", 0),
        ("mul.hi.s32 %r1, -2, 0x40000001", -1),
        ("mul.wide.u32 %rd2, -1, 4; shr.u64 %rd2, %rd2, 32; cvt.u32.u64 %r1, %rd2", 3),
        ("mov.b16 %h0, 0x1F0; cvt.s32.s8 %r1, %h0", -16),
        ("lop3.b32 %r1, 0x1234, 0x0F0F, 0x6400, 0xEA", 0x6604),  # a & b | c
        ("prmt.b32 %r1, 0x83020100, 0x07060504, 0x5B14", 0x05FF0104),
        ("bfi.b32 %r1, 0x1F5, 0xFFFFFFFF, 8, 4", 0xFFFFF5FF),
        ("bfe.u32 %r1, 0xABCD, 4, 8", 0xBC),
        ("mov.b16 %h0, 1; mov.b16 %h1, 2; mov.b32 %r1, {%h0, %h1}", 0x00020001),
        ("fma.rn.f16x2 %r1, 0x40003C00, 0x42004200, 0x3C003C00", 0x47004400),  # (1, 2) * 3 + 1
        ("cvt.rn.bf16x2.f32 %r1, 0f3F808000, 0f3F818000", 0x3F803F82),  # ties go to even
        ("fma.rm.f32 %r1, 0f3F800000, 0f3F800000, 0fB0800000", 0x3F7FFFFF),  # 1 - 2^-30
        ("setp.neu.f32 %p0, 0f7FC00000, 0f7FC00000; selp.u32 %r1, 1, 0, %p0", 1),
        ("setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.u32 %r1, 1, 0, %p0", 0),
    ],
)
def test_an_instruction_gives_what_the_manual_defines(statements, expected):
    assert run(f"{statements}; st.global.u32 [%rd0], %r1;", [0]) == [expected % 2**32]


def test_threads_that_branch_apart_meet_again_for_a_shuffle():
    body = """
        mov.u32 %r1, 0; and.b32 %r2, %r0, 3; bra.uni $TEST;
    $MEET:
        shfl.sync.bfly.b32 %r3|%p1, %r1, 1, 31, -1; st.global.u32 [%rd1], %r3; ret;
    $TEST:
        setp.eq.s32 %p0, %r2, 0; @%p0 bra $MEET;
        add.s32 %r1, %r1, %r0; add.s32 %r2, %r2, -1; bra.uni $TEST;
    """
    assert run(body, LANES) == (LANES * (LANES % 4))[LANES ^ 1].tolist()


def test_a_barrier_holds_each_block_until_its_slowest_thread_has_written():
    body = """
        shl.b32 %r1, %tid.x, 2; setp.ge.u32 %p0, %tid.x, 32; @%p0 bra $LATE;
    $WRITE:
        st.shared.u32 [%r1], %r0; bar.sync 0;
        sub.s32 %r1, 252, %r1; ld.shared.u32 %r2, [%r1]; st.global.u32 [%rd1], %r2; ret;
    $LATE:
        bra.uni $WRITE;
    """
    expected = np.arange(128).reshape(2, 64)[:, ::-1].ravel().tolist()
    assert run(body, np.zeros(128), blocks=2, threads=64) == expected


@pytest.mark.parametrize(
    ("schedule", "counts"),
    [(IN_STEP, [3, 3, 3]), (ahead(0), [1, 3, 3]), (ahead(-1), [3, 3, 1]), (behind(1), [2, 3, 2])],
    ids=str,
)
def test_a_schedule_orders_warps_up_to_each_barrier(schedule, counts):
    """Each warp counts itself and looks how many have, after the first barrier as before it."""
    count = "red.global.add.s32 [%rd0], 1; ld.global.u32 %r1, [%rd0];"
    body = f"{count} bar.sync 0; {count} st.global.u32 [%rd1+4], %r1;"
    words = run(body, np.zeros(97), threads=96, schedule=schedule)
    assert words[1::32] == [96 + 32 * count for count in counts]


@pytest.mark.parametrize(
    ("wait", "landed"),
    [("wait_group 2", 0), ("wait_group 1", 1), ("wait_group 0", 2), ("wait_all", 3)],
)
def test_a_late_copy_lands_at_the_wait_that_covers_it(wait, landed):
    body = f"""
        cp.async.ca.shared.global [fixed], [%rd0], 4; cp.async.commit_group;
        cp.async.ca.shared.global [fixed+4], [%rd0], 4; cp.async.commit_group;
        cp.async.ca.shared.global [fixed+8], [%rd0], 4; cp.async.{wait};
        ld.shared.v4.u32 {{%r1, %r2, %r3, %r4}}, [fixed];
        st.global.v4.u32 [%rd0], {{%r1, %r2, %r3, %r4}};
    """
    words = run(body, [7] * 4, threads=1, schedule=LATE_COPIES)
    assert words == [7] * landed + [2**32 - 1] * (4 - landed)


def test_a_flag_for_another_block_needs_a_release():
    body = """
        setp.eq.s32 %p0, %ctaid.x, 1; @%p0 STORE.global.u32 [%rd0], 1;
    $POLL:
        ld.global.acquire.gpu.b32 %r2, [%rd0]; setp.eq.s32 %p0, %r2, 0; @%p0 bra $POLL;
    """
    assert run(body.replace("STORE", "st.release.gpu"), [0], blocks=2, threads=1) == [1]
    with pytest.raises(Race):
        run(body.replace("STORE", "st"), [0], blocks=2, threads=1)


WAIT_FOR_TURN = """
    sub.s32 %r1, FIRST, %ctaid.x;
$POLL:
    ld.global.acquire.gpu.b32 %r2, [%rd0]; setp.ne.s32 %p0, %r2, %r1; @%p0 bra $POLL;
    mad.wide.u32 %rd2, %r2, 4, %rd0; st.global.u32 [%rd2+4], %ctaid.x;
    red.relaxed.gpu.global.add.s32 [%rd0], 1;
"""


def test_blocks_can_wait_for_later_ones():
    assert run(WAIT_FOR_TURN.replace("FIRST", "2"), [0] * 4, blocks=3, threads=1) == [3, 2, 1, 0]


def test_a_wait_that_nothing_ends_is_a_deadlock():
    with pytest.raises(Deadlock, match="3 threads wait for ever"):
        run(WAIT_FOR_TURN.replace("FIRST", "7"), [0] * 4, blocks=3, threads=1)


def test_atomics_on_one_address_take_turns():
    words = run("atom.global.add.u32 %r1, [%rd0], 2; st.global.u32 [%rd1+4], %r1;", [0] * 33)
    assert (words[0], sorted(words[1:])) == (64, list(range(0, 64, 2)))


def test_ldmatrix_and_mma_multiply_two_matrices():
    """The buffer holds A [16, 16] and B's transpose [8, 16], then room for the product."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-8, 8, (16, 16)), rng.integers(-8, 8, (16, 8))
    words = np.concatenate([a, b.T, np.zeros((16, 16))]).astype(np.float16).view(np.uint32)
    body = """
        mov.u32 %r15, dynamic; mad.lo.s32 %r1, %r0, 16, %r15; mad.wide.u32 %rd2, %r0, 16, %rd0;
        cp.async.cg.shared.global [%r1], [%rd2], 16;
        setp.lt.u32 %p0, %r0, 16; @%p0 cp.async.cg.shared.global [%r1+512], [%rd2+512], 16;
        and.b32 %r1, %r0, 15; shr.u32 %r2, %r0, 4;
        mad.lo.s32 %r1, %r1, 32, %r15; mad.lo.s32 %r1, %r2, 16, %r1;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%r1];
        and.b32 %r1, %r0, 7; shr.u32 %r2, %r0, 3;
        mad.lo.s32 %r1, %r1, 32, %r15; mad.lo.s32 %r1, %r2, 16, %r1;
        ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r8, %r9}, [%r1+512];
        mov.f32 %f4, 0f3F800000;
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
            {%f0, %f1, %f2, %f3}, {%r4, %r5, %r6, %r7}, {%r8, %r9}, {%f4, %f4, %f4, %f4};
        mad.wide.u32 %rd2, %r0, 8, %rd0;
        st.global.v2.f32 [%rd2+768], {%f0, %f1}; st.global.v2.f32 [%rd2+1024], {%f2, %f3};
    """
    result = np.array(run(body, words.ravel(), dynamic_shared=768)[192:], np.uint32)
    assert np.array_equal(result.view(np.float32).reshape(16, 8), a @ b + 1)


@pytest.mark.parametrize(
    ("statement", "fault", "message"),
    [
        ("tanh.approx.f32 %f0, %f1", UnknownInstruction, "tanh.approx.f32"),
        ("add.sat.s32 %r1, %r1, 1", UnknownInstruction, "add.sat.s32"),
        ("mov.u32 %r1, %clock", UnknownInstruction, "%clock"),
        ("shfl.sync.idx.b32 %r1, %r0, 0, 31, 3", UnknownInstruction, "member mask"),
        ("ld.global.u32 %r1, [%rd1+4]", OutOfBounds, "thread 31 of block 0 .* global"),
        ("st.global.u32 [%rd1+-4], %r0", OutOfBounds, "thread 0 of block 0 .* global"),
        ("ld.global.u8 %r1, [%rd0+128]", OutOfBounds, "1 bytes of global"),
        ("mov.u64 %rd2, 0; ld.global.u32 %r1, [%rd2]", OutOfBounds, "at 0x0"),
        ("red.global.add.s32 [%rd0+4096], 1", OutOfBounds, "global"),
        ("st.shared.u32 [dynamic+16], %r0", OutOfBounds, "shared memory at 0x110"),
        ("ld.shared.u32 %r1, [fixed+-4]", OutOfBounds, "shared"),
        ("cp.async.cg.shared.global [fixed], [%rd0+128], 16", OutOfBounds, "global"),
        ("ld.global.u32 %r1, [%rd0+2]", Misaligned, "4 bytes of global"),
        ("ld.global.v2.u32 {%r1, %r2}, [%rd1]", Misaligned, "thread 1 of block 0"),
        ("cp.async.cg.shared.global [fixed+8], [%rd0], 16", Misaligned, "16 bytes of shared"),
        ("trap", Trap, "32 threads"),
    ],
)
def test_a_fault_fails_the_test(statement, fault, message):
    with pytest.raises(fault, match=message):
        run(f"{statement};", LANES, dynamic_shared=16)


def test_freed_memory_is_out_of_bounds():
    with pytest.raises(OutOfBounds):
        run("ld.global.u32 %r1, [%rd0];", [0], freed=True)


def test_a_thread_whose_guard_is_false_accesses_nothing():
    body = "setp.lt.u32 %p0, %r0, 2; @%p0 st.global.u32 [%rd1], 7;"
    assert run(body, [0, 0, 0]) == [7, 7, 0]
