#include "decode/moves.h"

#include <numeric>
#include <set>

#include "decode/lifetimes.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

// Only a temporary is renamed: a register that one unguarded instruction writes, before all else.
class Renamer {
 public:
  Renamer(Program& program, const Routine& routine, size_t count)
      : code_(program.code),
        lives_(lifetimes(program, routine, count)),
        writes_(count),
        reads_(count),
        names_(count) {
    std::iota(names_.begin(), names_.end(), 0);
    for (u32 pc = routine.entry; pc < routine.end; ++pc) {
      const Instruction& at = code_[pc];
      for (const Slot* slot = at.out; slot < at.in + at.inputs; ++slot) {
        if (is_register(*slot)) (slot < at.in ? writes_ : reads_)[*slot].insert(pc);
      }
    }
  }

  Slot name_of(Slot slot) const {
    while (is_register(slot) && names_[slot] != slot) slot = names_[slot];
    return slot;
  }

  bool replaces(const Instruction& move, u32 start_of_block) {
    if (move.guard != kNoSlot || move.inputs != 1) return false;
    if (move.spread == Spread::kRepack && move.outputs == 2) return converts_in_place(move);
    if (move.spread != Spread::kCopy) return false;
    const Slot to = move.out[0], from = name_of(move.in[0]);
    if (can_read_instead(from, to, move.pc)) {
      rename(to, from);
    } else if (can_write_instead(to, from, move.pc, start_of_block)) {
      writes_[to].merge(writes_[from]);
      rename(from, to);
    } else {
      return false;
    }
    return true;
  }

 private:
  using Places = std::set<u32>;

  static bool any_within(const Places& places, u32 first, u32 last) {
    const auto next = places.lower_bound(first);
    return next != places.end() && *next <= last;
  }

  bool is_temporary(Slot slot) const {
    if (!is_register(slot) || writes_[slot].size() != 1 || lives_[slot].unset_at_entry)
      return false;
    const Instruction& writer = code_[*writes_[slot].begin()];
    return writer.guard == kNoSlot && lives_[slot].first == writer.pc;
  }

  // Whoever reads the copy could read the original.
  bool can_read_instead(Slot original, Slot copy, u32 move) const {
    return is_temporary(copy) &&
           !(is_register(original) && any_within(writes_[original], move, lives_[copy].last));
  }

  // Whoever writes the original could write the copy.
  bool can_write_instead(Slot copy, Slot original, u32 move, u32 start_of_block) const {
    if (!is_temporary(original) || copy == original) return false;
    const Lifetime& life = lives_[original];
    return life.first >= start_of_block && !any_within(reads_[copy], life.first, move) &&
           !any_within(writes_[copy], life.first, move - 1) &&
           !any_within(writes_[copy], move + 1, life.last);
  }

  // A pair of f16 that is split only to be converted, as `__half22float2` does it.
  bool converts_in_place(const Instruction& split) {
    const Slot pair = name_of(split.in[0]), lower = split.out[0], upper = split.out[1];
    const Handler of_lower = vector_unit().arithmetic("cvt.f32.f16");
    for (const Slot half : {lower, upper}) {
      const auto converts = [&](u32 pc) { return code_[pc].run == of_lower; };
      if (split.type != Type::kB32 || lower == upper || !can_read_instead(pair, half, split.pc) ||
          !std::all_of(reads_[half].begin(), reads_[half].end(), converts))
        return false;
    }
    for (const u32 pc : reads_[upper]) {
      code_[pc].run = vector_unit().arithmetic("cvt.f32.upper.f16");
      code_[pc].spread = Spread::kFromHalves, code_[pc].argument_types[0] = Type::kB32;
    }
    rename(lower, pair), rename(upper, pair);
    return true;
  }

  void rename(Slot temporary, Slot name) {
    names_[temporary] = name;
    if (!is_register(name)) return;
    lives_[name].include(lives_[temporary].last);
    reads_[name].merge(reads_[temporary]);
  }

  std::vector<Instruction>& code_;
  std::vector<Lifetime> lives_;
  std::vector<Places> writes_, reads_;
  std::vector<Slot> names_;
};

// The conversions of a pair's lower and upper half become one instruction.
bool join_conversions(Instruction& lower, const Instruction& upper) {
  static const Handler of_lower = vector_unit().arithmetic("cvt.f32.f16");
  if (upper.spread != Spread::kFromHalves || lower.run != of_lower || lower.guard != kNoSlot ||
      upper.guard != kNoSlot || lower.in[0] != upper.in[0] || lower.out[0] == upper.in[0] ||
      lower.out[0] == upper.out[0])
    return false;
  Slot* slots = const_cast<Slot*>(lower.out);  // its padding has room
  slots[1] = upper.out[0], slots[2] = upper.in[0];
  lower.in = slots + 2, lower.outputs = lower.results = 2;
  lower.run = vector_unit().arithmetic("cvt.f32.both.f16"), lower.spread = Spread::kFromHalves;
  lower.argument_types[0] = Type::kB32, lower.result_types[1] = Type::kF32;
  return true;
}

}  // namespace

void remove_moves(Program& program, Routine& routine, size_t slot_count) {
  const std::vector<bool> starts = starts_of_blocks(program, routine);
  Renamer renamer(program, routine, slot_count);
  std::vector<bool> gone(routine.end - routine.entry);
  for (u32 pc = routine.entry, start = pc; pc < routine.end; ++pc) {
    if (starts[pc - routine.entry]) start = pc;
    gone[pc - routine.entry] = pc != start && renamer.replaces(program.code[pc], start);
  }
  std::vector<u32> new_pcs;
  u32 end = routine.entry;
  for (u32 pc = routine.entry; pc < routine.end; ++pc) {
    const Instruction& at = program.code[pc];
    new_pcs.push_back(end);
    std::transform(at.out, at.in + at.inputs, const_cast<Slot*>(at.out),
                   [&](Slot slot) { return renamer.name_of(slot); });
    if (gone[pc - routine.entry] ||
        (!starts[pc - routine.entry] && join_conversions(program.code[end - 1], at))) {
      ++program.code[end - 1].weight;
    } else {
      program.code[end] = at, program.origins[end] = program.origins[pc];
      program.code[end].pc = end;
      ++end;
    }
  }
  routine.end = end;
  retarget_branches(program, routine, new_pcs);
  program.code.resize(routine.end), program.origins.resize(routine.end);
}

}  // namespace kbuild::gpu
