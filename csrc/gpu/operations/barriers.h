// A block's sixteen barriers. They count whole warps.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

// The instruction's inputs are the barrier, the count of threads or 0, and a predicate to reduce.
enum class BarrierUse : u32 { kSync, kArrive, kCount, kAll, kAny };

// Every live lane of the warp is at a barrier.
void arrive_at_barrier(Warp& warp);
void release_barrier(Block& block, Barrier& barrier);

// The same, in short, for a warp that comes to barrier 0 as one.
inline void sync_threads(Warp& warp, u32 pc) {
  Block& block = *warp.block;
  Barrier& barrier = block.barriers[0];
  warp.groups[warp.group_count++] = {pc, warp.live, Group::kAtBarrier};
  barrier.arrived += kLanes, barrier.expected = 0, barrier.waiting |= bit(warp.index);
  block.runnable_warps &= ~bit(warp.index);
  if (barrier.arrived >= kLanes * count_of(block.live_warps)) release_barrier(block, barrier);
}

// After a warp has exited, which counts as arriving.
void release_barriers(Block& block);
// When no warp can run: lets go a barrier with a count that only exited warps could make up.
bool release_barrier_of_exited(Block& block);

}  // namespace kbuild::gpu
