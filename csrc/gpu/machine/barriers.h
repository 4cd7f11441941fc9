// A block's sixteen barriers. They count whole warps.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

// The instruction's inputs are the barrier, the count of threads or 0, and a predicate to reduce.
enum class BarrierUse : u32 { kSync, kArrive, kCount, kAll, kAny };

// Every live lane of the warp is at a barrier.
void arrive_at_barrier(Warp& warp);
// After a warp has exited, which counts as arriving.
void release_barriers(Block& block);
// When no warp can run: lets go a barrier with a count that only exited warps could make up.
bool release_barrier_of_exited(Block& block);

}  // namespace kbuild::gpu
