// cp.async. The bytes move at once, but are stamped as in flight until something waits for them.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

void commit_copies(Warp& warp, const Instruction& instruction, Mask lanes);
// All but the newest `mode` groups.
void wait_for_copies(Warp& warp, const Instruction& instruction, Mask lanes);
void wait_for_all_copies(Warp& warp, const Instruction& instruction, Mask lanes);

// A lane's copies so far will also end with this phase.
void await_copies(Warp& warp, u32 lane, PhaseOrder& phase);
void end_awaited_copies(Block& block, std::vector<AwaitedCopy>& copies);

// So that the next block finds nothing in flight.
void abandon_copies(Warp& warp);

}  // namespace kbuild::gpu
