#include "decode/prelude.h"

#include "decode/lifetimes.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

// Its results keep their registers to themselves, and those should fit the processor's caches.
constexpr size_t kLongestPrelude = 128;

class Prelude {
 public:
  Prelude(const Program& program, size_t slot_count)
      : program_(program), writes_(slot_count), has_(slot_count) {
    for (const Instruction& at : program.code) {
      for (u32 i = 0; i < at.outputs; ++i) ++writes_[at.out[i]];
    }
  }

  std::vector<u32> pcs;

  bool takes(const Instruction& at) {
    const bool fits =
        (at.only_computes() || at.run == vector_unit().load_parameter) && at.guard == kNoSlot &&
        pcs.size() < kLongestPrelude &&
        std::all_of(
            at.in, at.in + at.inputs, [&](Slot slot) { return knows(slot); }) &&
        std::all_of(at.out, at.out + at.outputs, [&](Slot slot) { return writes_[slot] == 1; });
    if (!fits) return false;
    for (u32 i = 0; i < at.outputs; ++i) has_[at.out[i]] = true;
    pcs.push_back(at.pc);
    return true;
  }

 private:
  bool knows(Slot slot) const {
    if (is_register(slot)) return has_[slot];
    return slot & kConstantSlot ||
           !differs_between_blocks(program_.specials[slot - kSpecialSlot].second);
  }

  const Program& program_;
  std::vector<u32> writes_;
  std::vector<bool> has_;
};

}  // namespace

void gather_prelude(Program& program, const Routine& kernel, size_t slot_count) {
  std::vector<Instruction>& code = program.code;
  const std::vector<bool> starts = starts_of_blocks(program, kernel);
  Prelude prelude(program, slot_count);
  std::vector<u32> rest, new_pcs;
  for (u32 pc = 0, start = 0; pc < kernel.end; ++pc) {
    if (starts[pc]) start = pc;
    new_pcs.push_back(rest.size());
    const u32 neighbour = !rest.empty() && rest.back() >= start ? rest.back() : pc + 1;
    if ((neighbour < pc || !starts[neighbour]) && prelude.takes(code[pc])) {
      code[neighbour].weight += code[pc].weight;
    } else {
      rest.push_back(pc);
    }
  }
  program.start = prelude.pcs.size();
  for (u32& pc : new_pcs) pc += program.start;
  rest.insert(rest.begin(), prelude.pcs.begin(), prelude.pcs.end());

  const std::vector<Instruction> old_code = code;
  const std::vector<Origin> old_origins = program.origins;
  for (u32 pc = 0; pc < kernel.end; ++pc) {
    code[pc] = old_code[rest[pc]], program.origins[pc] = old_origins[rest[pc]];
    code[pc].pc = pc;
  }
  retarget_branches(program, kernel, new_pcs);
}

}  // namespace kbuild::gpu
