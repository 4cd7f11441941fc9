#include "decode/lifetimes.h"

#include <utility>

namespace kbuild::gpu {
namespace {

struct BasicBlock {
  u32 first, last;
  std::vector<u32> predecessors = {};
  Slot alive = kNoSlot, written = kNoSlot;  // the register at hand, if it is so on entry, or within
};

std::vector<BasicBlock> basic_blocks(const Program& program, const Routine& routine,
                                     std::vector<u32>& block_of) {
  const std::vector<bool> starts = starts_of_blocks(program, routine);
  std::vector<BasicBlock> blocks;
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    if (starts[pc - routine.entry]) blocks.push_back({pc, pc});
    blocks.back().last = pc;
    block_of.push_back(blocks.size() - 1);
  }
  for (u32 i = 0; i < blocks.size(); ++i) {
    each_successor(program.code[blocks[i].last], [&](u32 next) {
      blocks[block_of[next - routine.entry]].predecessors.push_back(i);
    });
  }
  return blocks;
}

}  // namespace

std::vector<bool> starts_of_blocks(const Program& program, const Routine& routine) {
  std::vector<bool> starts(routine.end - routine.entry + 1);
  starts[0] = true;
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    const Flow flow = program.code[pc].flow;
    if (flow == Flow::kNext || flow == Flow::kCall || flow >= Flow::kBarrier) continue;
    starts[pc + 1 - routine.entry] = true;
    each_successor(program.code[pc], [&](u32 next) { starts[next - routine.entry] = true; });
  }
  return starts;
}

void retarget_branches(Program& program, const Routine& routine, const std::vector<u32>& new_pcs) {
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    Instruction& at = program.code[pc];
    if (at.flow == Flow::kBranch) at.offset = new_pcs[at.offset - routine.entry];
    if (at.flow != Flow::kIndexedBranch) continue;
    for (u32& target : const_cast<std::vector<u32>&>(at.details<std::vector<u32>>()))
      target = new_pcs[target - routine.entry];
  }
}

// From each read, walks back to the writes that it may see.
std::vector<Lifetime> lifetimes(const Program& program, const Routine& routine, size_t count) {
  std::vector<u32> block_of;
  std::vector<BasicBlock> blocks = basic_blocks(program, routine, block_of);
  std::vector<Lifetime> lives(count);
  std::vector<std::vector<u32>> entered(count), written(count);
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    const Instruction& at = program.code[pc];
    const u32 block = block_of[pc - routine.entry];
    const auto read = [&](Slot slot) {
      if (!is_register(slot)) return;
      lives[slot].include(pc);
      if (written[slot].empty() || written[slot].back() != block) entered[slot].push_back(block);
    };
    read(at.guard);
    std::for_each(at.in, at.in + at.inputs, read);
    for (u32 i = 0; i < at.outputs; ++i) {
      lives[at.out[i]].include(pc);
      if (at.guard == kNoSlot) written[at.out[i]].push_back(block);
    }
  }
  for (Slot slot = 0; slot < count; ++slot) {
    for (const u32 block : written[slot]) blocks[block].written = slot;
    for (std::vector<u32>& open = entered[slot]; !open.empty();) {
      BasicBlock& block = blocks[open.back()];
      open.pop_back();
      if (std::exchange(block.alive, slot) == slot) continue;
      lives[slot].include(block.first);
      lives[slot].unset_at_entry |= block.first == routine.entry;
      for (const u32 before : block.predecessors) {
        lives[slot].include(blocks[before].last);
        if (blocks[before].written != slot) open.push_back(before);
      }
    }
  }
  return lives;
}

}  // namespace kbuild::gpu
