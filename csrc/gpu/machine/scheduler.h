// The order in which blocks and warps run.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

// Runs the launch as the timeline's current operation, and puts it and its findings into the
// journal. Throws the fault that ends it, if one does.
void run_launch(const Launch& launch);

}  // namespace kbuild::gpu
