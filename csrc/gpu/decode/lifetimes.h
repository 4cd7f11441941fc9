// The paths through one function, and where on them each register is alive.
#pragma once

#include <algorithm>
#include <vector>

#include "decode/names.h"

namespace kbuild::gpu {

inline bool is_register(Slot slot) { return slot < kSpecialSlot; }

template <typename Visit>
void each_successor(const Instruction& instruction, Visit visit) {
  const Flow flow = instruction.flow;
  if (flow == Flow::kBranch) visit(u32(instruction.offset));
  if (flow == Flow::kIndexedBranch) {
    for (const u32 target : instruction.details<std::vector<u32>>()) visit(target);
  }
  const bool leaves = flow == Flow::kBranch || flow == Flow::kIndexedBranch ||
                      flow == Flow::kReturn || flow == Flow::kExit;
  if (!leaves || instruction.guard != kNoSlot) visit(instruction.pc + 1);
}

// For each of its instructions, and one past them: whether a branch ends or begins a block there.
std::vector<bool> starts_of_blocks(const Program& program, const Routine& routine);

// After instructions have moved: `new_pcs` has, for each old one, where a branch to it now goes.
void retarget_branches(Program& program, const Routine& routine, const std::vector<u32>& new_pcs);

// All the instructions at which a register is alive lie within this.
struct Lifetime {
  u32 first = ~0u, last = 0;
  bool unset_at_entry = false;

  void include(u32 pc) { first = std::min(first, pc), last = std::max(last, pc); }
};

std::vector<Lifetime> lifetimes(const Program& program, const Routine& routine, size_t count);

}  // namespace kbuild::gpu
