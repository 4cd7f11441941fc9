// Calls. Each function has registers of its own, which are saved only when it recurses.
#pragma once

#include <string_view>

#include "machine/state.h"

namespace kbuild::gpu {

void start_stacks(Warp& warp);

// These put the lanes into the groups that they go on in.
void call(Warp& warp, const Instruction& instruction, Mask lanes);
void return_from_call(Warp& warp, Mask lanes);

// `alloca`: a further local variable, until the function returns.
void grow_frame(Warp& warp, const Instruction& instruction, Mask lanes);

// One of the functions that the driver supplies, such as vprintf; or null.
Handler supplied_function(std::string_view name);

}  // namespace kbuild::gpu
