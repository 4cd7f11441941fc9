#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

// Runs a warp until all its lanes have exited, wait, or have had their share.
void run_warp(Warp& warp);

}  // namespace kbuild::gpu
