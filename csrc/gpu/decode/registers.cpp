#include "decode/registers.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "decode/lifetimes.h"
#include "operations/strong.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

constexpr int kLongestSearch = 2000, kLongestSwapLoop = 100;  // instructions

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

std::vector<bool> find_holders_of_loads(Program& program, const Routine& routine,
                                        size_t slot_count) {
  std::vector<std::vector<Slot>> moved_to(slot_count);
  std::vector<Slot> open;
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    const Instruction& at = program.code[pc];
    if (at.is(kMayBeDropped)) open.insert(open.end(), at.out, at.out + at.outputs);
    const bool moves =
        at.spread == Spread::kCopy || at.spread == Spread::kSelect || at.spread == Spread::kRepack;
    for (u32 i = 0; moves && i < at.inputs; ++i) {
      if (is_register(at.in[i]))
        std::copy_n(at.out, at.outputs, std::back_inserter(moved_to[at.in[i]]));
    }
  }
  std::vector<bool> holds(slot_count);
  while (!open.empty()) {
    const Slot slot = open.back();
    open.pop_back();
    if (!holds[slot]) open.insert(open.end(), moved_to[slot].begin(), moved_to[slot].end());
    holds[slot] = true;
  }
  const auto is_holder = [&](Slot slot) { return is_register(slot) && holds[slot]; };
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    Instruction& at = program.code[pc];
    if (std::any_of(at.out, at.in + at.inputs, is_holder)) at.flags |= kMayHoldLoad;
  }
  return holds;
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

void allocate_registers(Program& program, Routine& routine, const std::vector<bool>& is_predicate,
                        const std::vector<bool>& holds_load) {
  std::vector<Lifetime> lives = lifetimes(program, routine, is_predicate.size());
  if (is_register(routine.frame)) lives[routine.frame].include(routine.entry);
  for (u32 pc = routine.entry; pc < program.start; ++pc) {  // the next block needs these again
    for (const Slot* slot = program.code[pc].out; slot < program.code[pc].in; ++slot) {
      if (lives[*slot].last >= program.start) lives[*slot].include(routine.end - 1);
    }
  }
  std::vector<std::vector<Slot>> starting(routine.end - routine.entry), ending(starting.size());
  for (Slot slot = 0; slot < lives.size(); ++slot) {
    if (lives[slot].first > lives[slot].last) continue;
    starting[lives[slot].first - routine.entry].push_back(slot);
    ending[lives[slot].last - routine.entry].push_back(slot);
  }

  std::vector<Slot> assigned(lives.size());
  routine.first_slot = program.register_count;
  enum Pool { kValues, kHolders, kPredicates };
  const auto pool_of = [&](Slot slot) {
    return is_predicate[slot] ? kPredicates : holds_load[slot] ? kHolders : kValues;
  };
  for (const Pool pool : {kValues, kHolders, kPredicates}) {
    routine.first_predicate = program.register_count;
    std::vector<Slot> free;
    for (size_t i = 0; i < starting.size(); ++i) {
      for (const Slot slot : starting[i]) {
        if (pool_of(slot) != pool) continue;
        if (free.empty()) free.push_back(program.register_count++);
        assigned[slot] = free.back();
        free.pop_back();
        if (lives[slot].unset_at_entry) program.unset_slots.push_back(assigned[slot]);
      }
      for (const Slot slot : ending[i]) {
        if (pool_of(slot) == pool) free.push_back(assigned[slot]);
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
