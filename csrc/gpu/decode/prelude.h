// What a thread computes from its index and the parameters alone is the same in every block.
#pragma once

#include "decode/program.h"

namespace kbuild::gpu {

// Moves such instructions to the front of the kernel, before `Program::start`, where a warp runs
// them once for all the blocks that it serves. They still count, in the `weight` of a neighbour.
void gather_prelude(Program& program, const Routine& kernel, size_t slot_count);

}  // namespace kbuild::gpu
