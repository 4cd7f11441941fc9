// Loads whose value may be dropped. Their races count only once more than a move has touched it,
// so until then a register remembers the load that it came from.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

// After such a load.
void tag_as_unused(Warp& warp, const Instruction& instruction, Mask lanes);

// Before an instruction runs, if any of its operands holds such a value.
void follow_loads(Warp& warp, const Instruction& instruction, Mask lanes);

}  // namespace kbuild::gpu
