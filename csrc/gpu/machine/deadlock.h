// Telling a deadlock from a long loop. During a probe, each turn of a loop notes the registers that
// decide what it does. If those repeat in every running lane, and no memory changes, it never ends.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

using Blocks = std::vector<std::unique_ptr<Block>>;

void start_probe(Worker& worker, const Blocks& blocks);
void probe_loop(Warp& warp, const Instruction& branch, u32 target, Mask lanes);
bool all_go_in_circles(const Blocks& blocks);

[[noreturn]] void throw_deadlock(const Blocks& blocks);
[[noreturn]] void throw_deadlock(const Block& block);
[[noreturn]] void throw_limit(const Blocks& blocks, u64 limit);

}  // namespace kbuild::gpu
