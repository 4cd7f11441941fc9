#include "operations/barriers.h"

#include "checks/marks.h"
#include "checks/ordering.h"

namespace kbuild::gpu {
namespace {

void give_votes(Warp& warp, const Barrier& barrier) {
  for (u32 i = 0; i < warp.group_count; ++i) {
    const Group& group = warp.groups[i];
    const Instruction& instruction = warp.worker->program.code[group.pc];
    const auto use = BarrierUse(instruction.mode);
    if (use == BarrierUse::kCount) {
      for (const u32 lane : Each(group.lanes))
        warp.registers[instruction.out[0]][lane] = barrier.votes;
    } else if (instruction.outputs) {
      const bool holds = use == BarrierUse::kAll ? barrier.votes == barrier.voters : barrier.votes;
      warp.set_predicate(instruction.out[0], holds ? kAllLanes : 0, group.lanes);
    }
  }
}

inline void leave_barrier(Warp& warp, const Barrier& barrier) {
  if (barrier.voters) give_votes(warp, barrier);
  for (u32 i = 0; i < warp.group_count; ++i)
    ++warp.groups[i].pc, warp.groups[i].state = Group::kReady;

  warp.block->runnable_warps |= bit(warp.index);
}

void release_if_complete(Block& block, Barrier& barrier) {
  if (barrier.arrived >=
      (barrier.expected ? barrier.expected : kLanes * count_of(block.live_warps))) {
    release_barrier(block, barrier);
  }
}

}  // namespace

void release_barrier(Block& block, Barrier& barrier) {
  // Warps that have exited take part only in a barrier of the whole block.
  const bool of_all = !barrier.expected || barrier.expected >= kLanes * block.warps.size();
  if (block.worker.checks && of_all && barrier.waiting == block.live_warps && !barrier.given) {
    order_block(block);
  } else if (block.worker.checks) {
    for (const u32 i : Each(barrier.waiting))
      give_order(block.warps[i], block.warps[i].present, barrier.given);
    for (const u32 i : Each(barrier.waiting)) {
      block.warps[i].floor = block.now;
      take_order(block.warps[i], block.warps[i].live, barrier.given);
    }
  }
  for (const u32 i : Each(barrier.waiting)) leave_barrier(block.warps[i], barrier);
  barrier = {};
}

void arrive_at_barrier(Warp& warp) {
  Block& block = *warp.block;
  const Program& program = warp.worker->program;
  const Instruction& first = program.code[warp.groups[0].pc];
  const u32 leader = lowest(warp.groups[0].lanes);
  const u32 number = warp.read(first.in[0])[leader], expected = warp.read(first.in[1])[leader];
  if (number >= block.barriers.size() || expected % kLanes) {
    throw_fault(warp, leader, first, Kind::kBarrierDivergence,
                {"names barrier ", number, " for ", expected,
                 " threads, but there are 16 barriers, and they count whole warps"});
  }
  Barrier& barrier = block.barriers[number];
  for (u32 i = 0; i < warp.group_count; ++i) {
    const Group& group = warp.groups[i];
    const Instruction& instruction = program.code[group.pc];
    const bool elsewhere = i && (first.is(kAligned) || instruction.is(kAligned));
    if (elsewhere || warp.read(instruction.in[0])[highest(group.lanes)] != number) {
      throw_fault(warp, highest(group.lanes), instruction, Kind::kBarrierDivergence,
                  {"waits at another barrier than ", describe_thread(warp, leader),
                   " of its warp, which is at ", program.where(first.pc)});
    }
    if (instruction.outputs) {
      const Mask votes =
          warp.read(instruction.in[2])[0] ^ (instruction.negated_arguments ? kAllLanes : 0);
      barrier.voters += count_of(group.lanes), barrier.votes += count_of(votes & group.lanes);
    }
  }
  barrier.arrived += kLanes, barrier.expected = expected;
  if (BarrierUse(first.mode) == BarrierUse::kArrive) {
    if (warp.worker->checks) give_order(warp, warp.present, barrier.given);
    leave_barrier(warp, barrier);
  } else {
    barrier.waiting |= bit(warp.index);
    block.runnable_warps &= ~bit(warp.index);
  }
  release_if_complete(block, barrier);
}

void release_barriers(Block& block) {
  if (block.runnable_warps == block.live_warps) return;
  for (Barrier& barrier : block.barriers) {
    if (barrier.waiting) release_if_complete(block, barrier);
  }
}

bool release_barrier_of_exited(Block& block) {
  const u32 exited = kLanes * (block.warps.size() - count_of(block.live_warps));
  for (Barrier& barrier : block.barriers) {
    if (!barrier.waiting || !barrier.expected || barrier.arrived + exited < barrier.expected)
      continue;
    release_barrier(block, barrier);
    return true;
  }
  return false;
}

}  // namespace kbuild::gpu
