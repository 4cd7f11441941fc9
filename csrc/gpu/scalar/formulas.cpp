#include "scalar/formulas.h"

#include <cfenv>

namespace kbuild::gpu {

Operands operands_of(const Warp& warp, const Instruction& instruction, u32 lane) {
  Operands operands{instruction, {}, {}};
  const Slot* slot = instruction.in;
  for (u32 i = 0; i < instruction.arguments; ++i) {
    const Type type = instruction.argument_types[i];
    const Lanes& low = warp.read(*slot++);
    if (type == Type::kPred) {
      operands.in[i] = has(low[0], lane) != has(instruction.negated_arguments, i);
    } else if (bits_of(type) == 64) {
      operands.in[i] = u64{warp.read(*slot++)[lane]} << 32 | low[lane];
    } else {
      operands.in[i] = extended(low[lane], type);
    }
  }
  return operands;
}

void run_formula(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
  const bool directed = instruction.rounding != Rounding::kNearest;
  if (directed) std::fesetround(kModes[int(instruction.rounding)]);
  for (const u32 lane : Each(lanes)) {
    Operands operands = operands_of(warp, instruction, lane);
    operands.out[0] = instruction.formula(operands);
    const Slot* slot = instruction.out;
    for (u32 i = 0; i < instruction.results; ++i) {
      const Type type = instruction.result_types[i];
      const u64 value = extended(operands.out[i], type);
      if (type == Type::kPred) {
        warp.set_predicate(*slot++, value << lane, bit(lane));
        continue;
      }
      warp.registers[*slot++][lane] = value;
      if (bits_of(type) == 64) warp.registers[*slot++][lane] = value >> 32;
    }
  }
  if (directed) std::fesetround(FE_TONEAREST);
}

}  // namespace kbuild::gpu
