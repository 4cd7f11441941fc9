// What each arithmetic instruction means, for one lane. The vector code has faster forms of the
// common ones, which must agree with these.
#pragma once

#include <string_view>
#include <vector>

#include "machine/state.h"

namespace kbuild::gpu {

// Integers are extended to 64 bits as their types say. A formula returns its first result.
struct Operands {
  const Instruction& instruction;
  u64 in[4];
  u64 out[4];
};

Operands operands_of(const Warp& warp, const Instruction& instruction, u32 lane);
void run_formula(Warp& warp, const Instruction& instruction, Mask lanes);

struct Arithmetic {
  std::string_view name;  // with the modifiers that choose it
  // "result=arguments": t is the instruction's type, w twice as wide, 2 its second type, u a u32,
  // and p a predicate.
  std::string_view signature;
  Formula formula;
  Spread spread = Spread::kWhole;
  u8 data_arguments = 0;
  u32 mode = 0;
};

const std::vector<Arithmetic>& integer_arithmetic();
const std::vector<Arithmetic>& float_arithmetic();

// The `mode` of a comparison: the outcomes for which it holds, and how a predicate joins in.
enum : u32 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
enum : u32 { kAndPredicate = 16, kOrPredicate = 32, kXorPredicate = 48 };

constexpr Mask join_predicate(u32 mode, Mask outcome, Mask other) {
  switch (mode & kXorPredicate) {
    case kAndPredicate: return outcome & other;
    case kOrPredicate: return outcome | other;
    case kXorPredicate: return outcome ^ other;
    default: return outcome;
  }
}

// Each bit by a truth table. `row(i)` is all ones or all zeros.
template <typename Row, typename Bits>
constexpr Bits by_rows(Row row, Bits a, Bits b, Bits c) {
  const auto pick = [](Bits chooser, Bits one, Bits zero) {
    return zero ^ (chooser & (one ^ zero));
  };
  return pick(a, pick(b, pick(c, row(7), row(6)), pick(c, row(5), row(4))),
              pick(b, pick(c, row(3), row(2)), pick(c, row(1), row(0))));
}

// By the table of `lop3`.
template <typename Bits>
constexpr Bits by_truth_table(u32 table, Bits a, Bits b, Bits c) {
  return by_rows([table](u32 row) { return Bits{} - (table >> row & 1); }, a, b, c);
}

// For the instructions whose operands no signature describes.
u64 compare_into_predicates(Operands& x);
u64 compare_into_value(Operands& x);
u64 choose(Operands& x);
u64 convert(Operands& x);
u64 convert_and_pack(Operands& x);
u64 join_parts(Operands& x);
u64 split_into_parts(Operands& x);
u64 look_up_bits(Operands& x);
u64 is_in_space(Operands& x);

// The `mode` of an instruction that carries. A subtraction carries when it does not borrow: nvcc's
// own 128-bit division counts on that, though the manual says otherwise.
enum class Carrying : u32 { kAdd, kSubtract, kMultiplyLow, kMultiplyHigh };
u64 compute_with_carry(Operands& x);

// The `mode` of `vadd4` and its like is one of these, then flags, then a comparison's outcomes.
enum class Video : u32 { kAdd, kSubtract, kAverage, kDistance, kMin, kMax, kCompare };
enum : u32 { kVideoHalves = 8, kVideoSums = 16, kVideoWhole = 32, kVideoOutcomeShift = 8 };
u64 compute_video(Operands& x);

}  // namespace kbuild::gpu
