// Narrower floats are computed as doubles, in the instruction's rounding mode. Rounding twice does
// no harm but in a fused multiply-add, which sees to that itself.
#include <algorithm>
#include <cmath>

#include "scalar/formats.h"
#include "scalar/formulas.h"

namespace kbuild::gpu {
namespace {

double read_float(const Instruction& instruction, u64 bits, Type type) {
  return value_of(instruction.is(kFlushes) ? flushed(bits, type) : bits, type);
}

u64 write_float(const Instruction& instruction, double value, Type type) {
  if (instruction.is(kSaturates)) value = value > 0 ? std::min(value, 1.0) : 0;
  if (instruction.is(kRelu) && value <= 0) value = 0;
  const u64 bits = encode(value, type, instruction.rounding, instruction.is(kStaysFinite));
  return instruction.is(kFlushes) ? flushed(bits, type) : bits;
}

u64 element(u64 bits, Type type, u32 index) {
  const u32 width = bits_of(element_of(type));
  return bits >> index * width & low_bits(width);
}

struct Reals {
  const Instruction& instruction;
  double a, b, c;
};

u64 for_each_element(const Operands& x, double (*compute)(const Reals&)) {
  const Instruction& instruction = x.instruction;
  const Type type = element_of(instruction.type);
  u64 result = 0;
  for (u32 i = 0; i <= is_pair(instruction.type); ++i) {
    const auto argument = [&](u32 k) {
      return k < instruction.arguments
                 ? read_float(instruction, element(x.in[k], instruction.type, i), type)
                 : 0;
    };
    result |= write_float(instruction,
                          compute({instruction, argument(0), argument(1), argument(2)}), type)
              << i * bits_of(type);
  }
  return result;
}

double fused_multiply_add(const Reals& x) {
  const double sum = std::fma(x.a, x.b, x.c);
  if (x.instruction.type == Type::kF64 || x.instruction.rounding != Rounding::kNearest ||
      !std::isfinite(sum))
    return sum;
  // An inexact sum is made odd, so that it cannot pass for a tie.
  const double product = x.a * x.b, part = sum - product;
  const double error = (product - (sum - part)) + (x.c - part);
  return error == 0 || bit_cast<u64>(sum) & 1 ? sum : std::nextafter(sum, error * INFINITY);
}

double float_extreme(const Reals& x, bool least) {
  const bool by_size = x.instruction.is(kXorSign);
  const double a = by_size ? std::abs(x.a) : x.a, b = by_size ? std::abs(x.b) : x.b;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  double result = a_is_less == least ? a : b;
  if (std::isunordered(a, b)) result = x.instruction.is(kKeepsNan) ? NAN : std::isnan(a) ? b : a;
  return by_size && std::signbit(x.a) != std::signbit(x.b) ? -result : result;
}

u64 sign_bits(Type type) {
  const u64 sign = u64{1} << (bits_of(element_of(type)) - 1);
  return is_pair(type) ? sign << 16 | sign : sign;
}

u64 flushed_argument(const Operands& x) {
  if (!x.instruction.is(kFlushes)) return x.in[0];
  return for_each_element(x, [](const Reals& reals) { return reals.a; });
}

// `mode` has a bit for each of zero, subnormal, normal, infinite and NaN.
u64 test_class(Operands& x) {
  const Type type = x.instruction.type;
  const double value = value_of(x.in[0], type);
  const u32 kind = value == 0                          ? 0
                   : flushed(x.in[0], type) != x.in[0] ? 1
                   : std::isfinite(value)              ? 2
                   : std::isinf(value)                 ? 3
                                                       : 4;
  return has(x.instruction.mode, kind);
}

bool comparison_holds(const Operands& x, u32 index) {
  const Type type = x.instruction.argument_types[0];
  u32 outcome;
  if (is_float(type)) {
    const double a = read_float(x.instruction, element(x.in[0], type, index), element_of(type));
    const double b = read_float(x.instruction, element(x.in[1], type, index), element_of(type));
    outcome = a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
  } else {
    const bool less = is_signed(type) ? i64(x.in[0]) < i64(x.in[1]) : x.in[0] < x.in[1];
    outcome = less ? kLess : x.in[0] == x.in[1] ? kEqual : kGreater;
  }
  return x.instruction.mode & outcome;
}

u64 clamped_to(Type type, __int128 value) {
  const __int128 largest = low_bits(bits_of(type) - is_signed(type));
  return std::clamp<__int128>(value, is_signed(type) ? -largest - 1 : 0, largest);
}

u64 convert_element(const Instruction& instruction, u64 bits, Type from, Type to) {
  if (!is_float(from)) {
    const __int128 whole = is_signed(from) ? __int128(i64(bits)) : bits;
    if (!is_float(to))
      return extended(instruction.is(kSaturates) ? clamped_to(to, whole) : bits, to);
    // What a double has no room for survives as one sticky bit.
    const bool huge = (whole < 0 ? -whole : whole) >> 53;
    if (huge && to != Type::kF64 && bits % 2048) bits = (bits & ~u64{2047}) | 2048;
    return write_float(instruction, is_signed(from) ? double(i64(bits)) : double(bits), to);
  }
  // `.ftz` is about f32 alone.
  double value = from == Type::kF32 ? read_float(instruction, bits, from) : value_of(bits, from);
  if (instruction.is(kToInteger)) value = std::nearbyint(value);
  if (is_float(to)) {
    Instruction plain = instruction;
    if (to != Type::kF32) plain.flags &= ~kFlushes;
    return write_float(plain, value, to);
  }
  if (std::isnan(value))
    return from == Type::kF64 || bits_of(to) == 64 ? extended(u64{1} << (bits_of(to) - 1), to) : 0;
  return clamped_to(to, __int128(std::clamp(value, -0x1p64, 0x1p64)));
}

}  // namespace

#define REAL(result)                                                                    \
  [](Operands& operands) {                                                              \
    return for_each_element(operands, [](const Reals& x) -> double { return result; }); \
  }
#define BITS(result) [](Operands& x) -> u64 { return result; }

const std::vector<Arithmetic>& float_arithmetic() {
  constexpr Spread kWhole = Spread::kWhole;
  static const auto* const table = new std::vector<Arithmetic>{
      {"add", "t=tt", REAL(x.a + x.b)},
      {"sub", "t=tt", REAL(x.a - x.b)},
      {"mul", "t=tt", REAL(x.a * x.b)},
      {"fma", "t=ttt", REAL(fused_multiply_add(x))},
      {"mad", "t=ttt", REAL(fused_multiply_add(x))},
      {"div", "t=tt", REAL(x.a / x.b)},
      {"rcp", "t=t", REAL(1 / x.a)},
      {"sqrt", "t=t", REAL(std::sqrt(x.a))},
      {"rsqrt", "t=t", REAL(1 / std::sqrt(x.a))},
      {"sin", "t=t", REAL(std::sin(x.a))},
      {"cos", "t=t", REAL(std::cos(x.a))},
      {"lg2", "t=t", REAL(std::log2(x.a))},
      {"ex2", "t=t", REAL(std::exp2(x.a))},
      {"tanh", "t=t", REAL(std::tanh(x.a))},
      {"min", "t=tt", REAL(float_extreme(x, true))},
      {"max", "t=tt", REAL(float_extreme(x, false))},
      {"abs", "t=t", BITS(flushed_argument(x) & ~sign_bits(x.instruction.type))},
      {"neg", "t=t", BITS(flushed_argument(x) ^ sign_bits(x.instruction.type))},
      {"copysign", "t=tt", BITS(x.in[1] ^ ((x.in[0] ^ x.in[1]) & sign_bits(x.instruction.type)))},
      {"testp.finite", "p=t", test_class, kWhole, 0, 0b00111},
      {"testp.infinite", "p=t", test_class, kWhole, 0, 0b01000},
      {"testp.number", "p=t", test_class, kWhole, 0, 0b01111},
      {"testp.notanumber", "p=t", test_class, kWhole, 0, 0b10000},
      {"testp.normal", "p=t", test_class, kWhole, 0, 0b00101},
      {"testp.subnormal", "p=t", test_class, kWhole, 0, 0b00010},
  };
  return *table;
}

#undef REAL
#undef BITS

u64 compare_into_predicates(Operands& x) {
  const bool first = comparison_holds(x, 0);
  const bool second = is_pair(x.instruction.argument_types[0]) ? comparison_holds(x, 1) : !first;
  x.out[1] = join_predicate(x.instruction.mode, second, x.in[2]);
  return join_predicate(x.instruction.mode, first, x.in[2]);
}

u64 compare_into_value(Operands& x) {
  const Type type = x.instruction.result_types[0];
  const u32 count = 1 + is_pair(x.instruction.argument_types[0]), width = bits_of(type) / count;
  const u64 truth = is_float(type) ? encode(1, element_of(type)) : low_bits(width);
  u64 result = 0;
  for (u32 i = 0; i < count; ++i) {
    if (join_predicate(x.instruction.mode, comparison_holds(x, i), x.in[2]))
      result |= truth << i * width;
  }
  return result;
}

u64 choose(Operands& x) {
  const Type type = x.instruction.argument_types[2];
  const bool first = type == Type::kPred ? x.in[2]
                     : is_float(type)    ? read_float(x.instruction, x.in[2], type) >= 0
                                         : i64(x.in[2]) >= 0;
  return x.in[!first];
}

u64 convert(Operands& x) {
  const Type from = x.instruction.argument_types[0], to = x.instruction.type;
  if (!is_pair(to)) return convert_element(x.instruction, x.in[0], from, to);
  const auto half = [&](u32 i) {
    const u64 bits = is_pair(from) ? element(x.in[0], from, i) : x.in[1 - i];
    return convert_element(x.instruction, bits, element_of(from), element_of(to));
  };
  return half(1) << bits_of(to) / 2 | half(0);
}

}  // namespace kbuild::gpu
