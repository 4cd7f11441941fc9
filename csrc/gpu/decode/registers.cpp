#include "decode/registers.h"

#include <algorithm>
#include <utility>

#include "decode/names.h"
#include "machine/strong.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

constexpr int kLongestSearch = 2000, kLongestSwapLoop = 100;  // instructions

bool is_register(Slot slot) { return slot < kSpecialSlot; }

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

// Whether every path from an instruction uses a register in more than a move. When in doubt no,
// which only costs time: the question is then settled as the kernel runs.
class UseSearch {
 public:
  explicit UseSearch(const Program& program) : code_(program.code) {}

  bool is_used(Slot slot, u32 pc) {
    for (;; ++pc) {
      if (--budget_ < 0) return false;
      const Instruction& at = code_[pc];
      const Slot* read = std::find(at.in, at.in + at.inputs, slot);
      if (read != at.in + at.inputs && at.guard == kNoSlot) {
        if (at.spread == Spread::kCopy || at.spread == Spread::kRepack) {
          if (is_used(at.out[at.spread == Spread::kCopy ? read - at.in : 0], pc + 1)) return true;
        } else if (at.spread != Spread::kSelect) {
          return true;
        }
      }
      if (std::count(at.out, at.out + at.outputs, slot) || at.flow == Flow::kExit ||
          at.flow == Flow::kReturn)
        return false;
      if (at.flow != Flow::kBranch && at.flow != Flow::kIndexedBranch) continue;
      if (std::count(path_.begin(), path_.end(), std::pair(slot, pc)))
        return true;  // the loop's exits decide
      path_.emplace_back(slot, pc);
      bool always = true;
      each_successor(at, [&](u32 next) { always = always && is_used(slot, next); });
      path_.pop_back();
      return always;
    }
  }

 private:
  const std::vector<Instruction>& code_;
  std::vector<std::pair<Slot, u32>> path_;
  int budget_ = kLongestSearch;
};

// The compare-and-swap that takes a load's value for the one it expects, if one soon does.
const Instruction* swap_seeded_by(const Program& program, const Instruction& load, u32 end) {
  std::vector<Slot> holders = {load.out[0]};
  const auto holds = [&](Slot slot) { return std::count(holders.begin(), holders.end(), slot); };
  for (u32 pc = load.pc + 1; pc < std::min(end, load.pc + kLongestSwapLoop); ++pc) {
    const Instruction& at = program.code[pc];
    const bool swaps = at.run == run_atomic && Atomic(at.mode) == Atomic::kCompareAndSwap;
    if (swaps && at.size == load.size && holds(at.in[2])) return &at;
    if (at.spread == Spread::kCopy && holds(at.in[0])) holders.push_back(at.out[0]);
  }
  return nullptr;
}

struct Lifetime {
  u32 first = ~0u, last = 0;
  bool unset_at_entry = false;

  void include(u32 pc) { first = std::min(first, pc), last = std::max(last, pc); }
};

struct BasicBlock {
  u32 first, last;
  std::vector<u32> predecessors = {};
  Slot alive = kNoSlot, written = kNoSlot;  // the register at hand, if it is so on entry, or within
};

std::vector<BasicBlock> basic_blocks(const Program& program, const Routine& routine,
                                     std::vector<u32>& block_of) {
  std::vector<bool> starts(routine.end - routine.entry + 1);
  starts[0] = true;
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    const Flow flow = program.code[pc].flow;
    if (flow == Flow::kNext || flow == Flow::kCall || flow >= Flow::kBarrier) continue;
    starts[pc + 1 - routine.entry] = true;
    each_successor(program.code[pc], [&](u32 next) { starts[next - routine.entry] = true; });
  }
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

}  // namespace

void find_dropped_values(Program& program, const Routine& routine, size_t slot_count) {
  std::vector<bool> is_read(slot_count);
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    const Instruction& at = program.code[pc];
    for (u32 i = 0; i < at.inputs; ++i) {
      if (is_register(at.in[i])) is_read[at.in[i]] = true;
    }
  }
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    Instruction& at = program.code[pc];
    const Slot* end = at.out + at.outputs;
    if (!at.is(kReads) || at.is(kCopies)) continue;
    if (at.is(kAtomic)) {
      if (std::none_of(at.out, end, [&](Slot slot) { return is_read[slot]; }))
        at.flags |= kResultUnused;
    } else if (at.space != Space::kLocal && at.space != Space::kParameter &&
               at.run != test_mbarrier) {
      if (std::none_of(at.out, end,
                       [&](Slot slot) { return UseSearch(program).is_used(slot, pc + 1); }))
        at.flags |= kMayBeDropped;
    }
  }
}

void strengthen_seeds_of_swaps(Program& program, const Routine& routine) {
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    Instruction& at = program.code[pc];
    if (at.run != vector_unit().load || at.scope != Scope::kWeak || at.space > Space::kShared)
      continue;
    const Instruction* swap = swap_seeded_by(program, at, routine.end);
    if (!swap) continue;
    at.scope = swap->scope;
    program.has_strong_global |= at.space != Space::kShared;
  }
}

void allocate_registers(Program& program, Routine& routine, const std::vector<bool>& is_predicate) {
  std::vector<Lifetime> lives = lifetimes(program, routine, is_predicate.size());
  if (is_register(routine.frame)) lives[routine.frame].include(routine.entry);
  std::vector<std::vector<Slot>> starting(routine.end - routine.entry), ending(starting.size());
  for (Slot slot = 0; slot < lives.size(); ++slot) {
    if (lives[slot].first > lives[slot].last) continue;
    starting[lives[slot].first - routine.entry].push_back(slot);
    ending[lives[slot].last - routine.entry].push_back(slot);
  }

  std::vector<Slot> assigned(lives.size());
  routine.first_slot = program.register_count;
  for (const bool predicates : {false, true}) {
    routine.first_predicate = program.register_count;
    std::vector<Slot> free;
    for (size_t i = 0; i < starting.size(); ++i) {
      for (const Slot slot : starting[i]) {
        if (is_predicate[slot] != predicates) continue;
        if (free.empty()) free.push_back(program.register_count++);
        assigned[slot] = free.back();
        free.pop_back();
        if (lives[slot].unset_at_entry) program.unset_slots.push_back(assigned[slot]);
      }
      for (const Slot slot : ending[i]) {
        if (is_predicate[slot] == predicates) free.push_back(assigned[slot]);
      }
    }
  }
  routine.end_slot = program.register_count;

  const auto rename = [&](Slot& slot) { slot = is_register(slot) ? assigned[slot] : slot; };
  rename(routine.frame);
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    Instruction& at = program.code[pc];
    rename(at.guard);
    std::for_each(const_cast<Slot*>(at.out), const_cast<Slot*>(at.in + at.inputs), rename);
  }
}

}  // namespace kbuild::gpu
