#include <algorithm>

#include "memory/heap.h"
#include "scalar/formulas.h"

namespace kbuild::gpu {
namespace {

using i128 = __int128;
using u128 = unsigned __int128;

Type type_of(const Operands& x) { return x.instruction.type; }
u32 width_of(const Operands& x) { return bits_of(x.instruction.type); }
i128 exact(const Operands& x, u32 i) {
  return is_signed(x.instruction.argument_types[i]) ? i128(i64(x.in[i])) : x.in[i];
}
u128 product(const Operands& x) { return u128(exact(x, 0)) * u128(exact(x, 1)); }

u64 saturated(const Operands& x, i128 value) {
  return x.instruction.is(kSaturates) ? std::clamp<i128>(value, INT32_MIN, INT32_MAX) : value;
}

u64 high_product(Operands& x) { return extended(product(x) >> width_of(x), type_of(x)); }

i64 product_of_24_bits(const Operands& x) {
  const auto factor = [&](u64 bits) {
    return is_signed(type_of(x)) ? i64(bits << 40) >> 40 : i64(bits & 0xFFFFFF);
  };
  return factor(x.in[0]) * factor(x.in[1]);
}

u64 extreme(const Operands& x, bool least) {
  const i128 value = (exact(x, 0) < exact(x, 1)) == least ? exact(x, 0) : exact(x, 1);
  return x.instruction.is(kRelu) && value < 0 ? 0 : value;
}

u32 significant_bits(u64 value) { return value ? 64 - __builtin_clzll(value) : 0; }

u64 find_bit(Operands& x) {
  const u32 count = significant_bits(exact(x, 0) < 0 ? ~x.in[0] : x.in[0]);
  return !count ? ~0u : x.instruction.mode ? width_of(x) - count : count - 1;
}

u64 find_nth_bit(Operands& x) {
  i32 left = x.in[2];
  if (!left) return x.in[1] < 32 && has(x.in[0], x.in[1]) ? x.in[1] : ~0u;
  const i32 step = left > 0 ? 1 : -1;
  for (u32 position = x.in[1]; position < 32; position += step) {
    if (has(x.in[0], position) && !(left -= step)) return position;
  }
  return ~0u;
}

u64 reverse_bits(Operands& x) {
  u64 reversed = 0;
  for (u32 i = 0; i < width_of(x); ++i) reversed = reversed << 1 | (x.in[0] >> i & 1);
  return reversed;
}

u64 extract_field(Operands& x) {
  const u32 position = std::min<u32>(u8(x.in[1]), 64), length = std::min<u32>(u8(x.in[2]), 64);
  const u64 field = u64(exact(x, 0) >> position) & low_bits(length);
  const bool negative = is_signed(type_of(x)) && length && field >> (length - 1);
  return negative ? field | ~low_bits(length) : field;
}

u64 insert_field(Operands& x) {
  const u32 position = u8(x.in[2]);
  if (position >= width_of(x)) return x.in[1];
  const u64 field = low_bits(u8(x.in[3])) << position;
  return (x.in[1] & ~field) | (x.in[0] << position & field);
}

// `mode` is 1 for `.clamp`.
u32 amount(const Operands& x, u32 i) {
  return x.instruction.mode ? std::min<u32>(x.in[i], 32) : x.in[i] % 32;
}

u64 extend_field(Operands& x) {
  const u32 length = amount(x, 1);
  const bool negative = is_signed(type_of(x)) && length && x.in[0] >> (length - 1) & 1;
  return negative ? x.in[0] | ~low_bits(length) : x.in[0] & low_bits(length);
}

u64 funnel_left(Operands& x) { return (x.in[1] << 32 | x.in[0]) << amount(x, 2) >> 32; }
u64 funnel_right(Operands& x) { return (x.in[1] << 32 | x.in[0]) >> amount(x, 2); }
u64 make_mask(Operands& x) { return low_bits(amount(x, 1)) << amount(x, 0); }

u64 permute_bytes(Operands& x) {
  constexpr u16 kSelectors[][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232},
  };
  const u32 selectors =
      x.instruction.mode ? kSelectors[x.instruction.mode - 1][x.in[2] % 4] : x.in[2];
  u32 result = 0;
  for (u32 i = 0; i < 4; ++i) {
    const u32 selector = selectors >> 4 * i;
    const i8 byte = (x.in[1] << 32 | x.in[0]) >> 8 * (selector % 8);
    result |= u32{u8(selector & 8 ? byte >> 7 : byte)} << 8 * i;
  }
  return result;
}

// One of the `bits`-wide parts of an argument.
i64 part_of(const Operands& x, u32 argument, u32 index, u32 bits) {
  const u64 top = x.in[argument] >> index * bits << (64 - bits);
  return is_signed(x.instruction.argument_types[argument]) ? i64(top) >> (64 - bits)
                                                           : top >> (64 - bits);
}

u64 dot_product(const Operands& x, u32 terms, u32 first_byte) {
  u64 sum = x.in[2];
  for (u32 i = 0; i < terms; ++i)
    sum += part_of(x, 0, i, 32 / terms) * part_of(x, 1, first_byte + i, 8);
  return sum;
}

i64 video_result(u32 mode, i64 a, i64 b) {
  switch (Video(mode % kVideoHalves)) {
    case Video::kAdd: return a + b;
    case Video::kSubtract: return a - b;
    case Video::kAverage: return (a + b + (a + b >= 0)) >> 1;
    case Video::kDistance: return std::abs(a - b);
    case Video::kMin: return std::min(a, b);
    case Video::kMax: return std::max(a, b);
    default:
      return (mode >> kVideoOutcomeShift & (a < b ? kLess : a == b ? kEqual : kGreater)) != 0;
  }
}

}  // namespace

#define FORMULA(result) [](Operands& x) -> u64 { return result; }

const std::vector<Arithmetic>& integer_arithmetic() {
  constexpr Spread kWhole = Spread::kWhole, kLogic = Spread::kLogic, kMoved = Spread::kRearrange;
  static const auto* const table = new std::vector<Arithmetic>{
      {"add", "t=tt", FORMULA(saturated(x, exact(x, 0) + exact(x, 1)))},
      {"sub", "t=tt", FORMULA(saturated(x, exact(x, 0) - exact(x, 1)))},
      {"mul.lo", "t=tt", FORMULA(x.in[0] * x.in[1])},
      {"mul.hi", "t=tt", high_product},
      {"mul.wide", "w=tt", FORMULA(x.in[0] * x.in[1])},
      {"mad.lo", "t=ttt", FORMULA(x.in[0] * x.in[1] + x.in[2])},
      {"mad.hi", "t=ttt", FORMULA(saturated(x, i64(high_product(x)) + exact(x, 2)))},
      {"mad.wide", "w=ttw", FORMULA(x.in[0] * x.in[1] + x.in[2])},
      {"mul24.lo", "t=tt", FORMULA(product_of_24_bits(x))},
      {"mul24.hi", "t=tt", FORMULA(product_of_24_bits(x) >> 16)},
      {"mad24.lo", "t=ttt", FORMULA(product_of_24_bits(x) + x.in[2])},
      {"mad24.hi", "t=ttt", FORMULA(saturated(x, (product_of_24_bits(x) >> 16) + exact(x, 2)))},
      {"sad", "t=ttt", FORMULA(x.in[2] + extreme(x, false) - extreme(x, true))},
      {"div", "t=tt", FORMULA(x.in[1] ? exact(x, 0) / exact(x, 1) : -1)},
      {"rem", "t=tt", FORMULA(x.in[1] ? exact(x, 0) % exact(x, 1) : -1)},
      {"abs", "t=t", FORMULA(exact(x, 0) < 0 ? -x.in[0] : x.in[0])},
      {"neg", "t=t", FORMULA(-x.in[0])},
      {"min", "t=tt", FORMULA(extreme(x, true))},
      {"max", "t=tt", FORMULA(extreme(x, false))},
      {"popc", "u=t", FORMULA(__builtin_popcountll(x.in[0]))},
      {"clz", "u=t", FORMULA(width_of(x) - significant_bits(x.in[0]))},
      {"bfind.shiftamt", "u=t", find_bit, kWhole, 0, 1},
      {"bfind", "u=t", find_bit},
      {"fns", "t=tuu", find_nth_bit},
      {"brev", "t=t", reverse_bits, kMoved, 1},
      {"bfe", "t=tuu", extract_field, kMoved, 1},
      {"bfi", "t=ttuu", insert_field, kMoved, 2},
      {"szext.clamp", "t=tu", extend_field, kMoved, 1, 1},
      {"szext.wrap", "t=tu", extend_field, kMoved, 1},
      {"bmsk.clamp", "t=uu", make_mask, kWhole, 0, 1},
      {"bmsk.wrap", "t=uu", make_mask},
      {"dp4a", "u=t2u", FORMULA(dot_product(x, 4, 0))},
      {"dp2a.lo", "u=t2u", FORMULA(dot_product(x, 2, 0))},
      {"dp2a.hi", "u=t2u", FORMULA(dot_product(x, 2, 2))},
      {"and", "t=tt", look_up_bits, kLogic, 0, 0xF0 & 0xCC},
      {"or", "t=tt", look_up_bits, kLogic, 0, 0xF0 | 0xCC},
      {"xor", "t=tt", look_up_bits, kLogic, 0, 0xF0 ^ 0xCC},
      {"not", "t=t", look_up_bits, kLogic, 0, 0x0F},
      {"lop3", "t=ttt", look_up_bits, kLogic},
      {"cnot", "t=t", FORMULA(!x.in[0])},
      {"shl", "t=tu", FORMULA(x.in[1] < 64 ? x.in[0] << x.in[1] : 0), kMoved, 1},
      {"shr", "t=tu", FORMULA(exact(x, 0) >> std::min<u64>(x.in[1], 64)), kMoved, 1},
      {"shf.l.clamp", "t=ttu", funnel_left, kMoved, 2, 1},
      {"shf.l.wrap", "t=ttu", funnel_left, kMoved, 2},
      {"shf.r.clamp", "t=ttu", funnel_right, kMoved, 2, 1},
      {"shf.r.wrap", "t=ttu", funnel_right, kMoved, 2},
      {"prmt.f4e", "t=ttt", permute_bytes, kMoved, 2, 1},
      {"prmt.b4e", "t=ttt", permute_bytes, kMoved, 2, 2},
      {"prmt.rc8", "t=ttt", permute_bytes, kMoved, 2, 3},
      {"prmt.ecl", "t=ttt", permute_bytes, kMoved, 2, 4},
      {"prmt.ecr", "t=ttt", permute_bytes, kMoved, 2, 5},
      {"prmt.rc16", "t=ttt", permute_bytes, kMoved, 2, 6},
      {"prmt", "t=ttt", permute_bytes, kMoved, 2},
  };
  return *table;
}

#undef FORMULA

u64 look_up_bits(Operands& x) {
  return by_truth_table(x.instruction.mode, x.in[0], x.in[1], x.in[2]);
}

u64 join_parts(Operands& x) {
  u64 whole = 0;
  for (u32 i = 0; i < x.instruction.arguments; ++i)
    whole |= x.in[i] << i * width_of(x) / x.instruction.arguments;
  return whole;
}

u64 split_into_parts(Operands& x) {
  for (u32 i = 0; i < x.instruction.results; ++i)
    x.out[i] = x.in[0] >> i * width_of(x) / x.instruction.results;
  return x.out[0];
}

u64 is_in_space(Operands& x) {
  const u32 window = x.in[0] >> 32;
  switch (x.instruction.space) {
    case Space::kShared: return window == kSharedWindow;
    case Space::kLocal: return window == kLocalWindow;
    case Space::kParameter: return window == kParameterWindow;
    default: break;
  }
  if (window >= kSharedWindow && window <= kFunctionWindow) return false;
  const Region* region = heap().live_at(x.in[0]);
  return (region && region->kind == Region::kConstant) == (x.instruction.space == Space::kConstant);
}

u64 compute_with_carry(Operands& x) {
  const u32 width = width_of(x);
  const auto term = [&](u64 bits) { return u128(bits & low_bits(width)); };
  const u64 carry = x.in[x.instruction.arguments - 1];
  u128 sum;
  switch (Carrying(x.instruction.mode)) {
    case Carrying::kAdd: sum = term(x.in[0]) + term(x.in[1]) + carry; break;
    case Carrying::kSubtract: sum = term(x.in[0]) + term(~x.in[1]) + carry; break;
    case Carrying::kMultiplyLow: sum = term(product(x)) + term(x.in[2]) + carry; break;
    default: sum = term(high_product(x)) + term(x.in[2]) + carry;
  }
  x.out[1] = sum >> width & 1;
  return sum;
}

u64 compute_video(Operands& x) {
  const u32 mode = x.instruction.mode, bits = mode & kVideoWhole    ? 32
                                              : mode & kVideoHalves ? 16
                                                                    : 8;
  const bool has_sign = is_signed(x.instruction.result_types[0]);
  u64 result = mode & kVideoSums ? x.in[2] : 0;
  for (u32 i = 0; i < 32 / bits; ++i) {
    i64 part = video_result(mode, part_of(x, 0, i, bits), part_of(x, 1, i, bits));
    const i64 largest = low_bits(bits - has_sign);
    if (x.instruction.is(kSaturates)) part = std::clamp(part, has_sign ? -largest - 1 : 0, largest);
    result += mode & kVideoSums ? part : (part & low_bits(bits)) << i * bits;
  }
  return result;
}

u64 convert_and_pack(Operands& x) {
  const u32 bits = x.instruction.mode;
  const bool has_sign = is_signed(type_of(x));
  const i64 largest = low_bits(bits - has_sign);
  const auto part = [&](u32 i) {
    return std::clamp<i64>(x.in[i], has_sign ? -largest - 1 : 0, largest) & low_bits(bits);
  };
  return x.in[2] << 2 * bits | part(0) << bits | part(1);
}

}  // namespace kbuild::gpu
