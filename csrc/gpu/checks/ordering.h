// What gives order between threads: barriers, fences, releases and acquires.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

// All that these lanes come after, and all that they have done.
void give_order(Warp& warp, Mask lanes, Clock& into);
void take_order(Warp& warp, Mask lanes, const Clock& from);

void order_block(Block& block);
void order_warp(Warp& warp);

void fence(Warp& warp, const Instruction& instruction, Mask lanes);

// After a strong write or read of this generic address. `continues` if what was there had been
// written by a strong write, and this is an atomic.
void publish(Warp& warp, const Instruction& instruction, u32 lane, u64 address, bool continues);
void observe(Warp& warp, const Instruction& instruction, u32 lane, u64 address);

}  // namespace kbuild::gpu
