#include "scalar/formats.h"

#include <algorithm>
#include <cmath>

namespace kbuild::gpu {
namespace {

struct Format {
  u32 exponent_bits, fraction_bits;
  u32 padding = 0;  // tf32 lies in the upper bits of an f32
  bool has_infinity = true;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  u64 sign() const { return u64{1} << (exponent_bits + fraction_bits); }
  u64 nan() const { return sign() - 1; }
  // The first pattern that is not finite.
  u64 overflow() const { return has_infinity ? low_bits(exponent_bits) << fraction_bits : nan(); }
};

Format format_of(Type type) {
  switch (type) {
    case Type::kE4m3: return {4, 3, 0, false};
    case Type::kE5m2: return {5, 2};
    case Type::kF16: return {5, 10};
    case Type::kBf16: return {8, 7};
    case Type::kTf32: return {8, 10, 13};
    case Type::kF64: return {11, 52};
    default: return {8, 23};
  }
}

bool rounds_away(Rounding rounding, bool negative, u64 kept, u64 rest, u64 half) {
  switch (rounding) {
    case Rounding::kNearest: return rest > half || (rest == half && kept & 1);
    case Rounding::kAway: return rest >= half;
    case Rounding::kDown: return rest && negative;
    case Rounding::kUp: return rest && !negative;
    default: return false;
  }
}

}  // namespace

int smallest_exponent(Type type) { return 1 - format_of(type).bias(); }

double value_of(u64 bits, Type type) {
  if (type == Type::kF64) return bit_cast<double>(bits);
  if (type == Type::kF32) return bit_cast<float>(u32(bits));
  const Format format = format_of(type);
  bits >>= format.padding;
  const u64 magnitude = bits & format.nan();
  const int exponent = magnitude >> format.fraction_bits;
  const u64 fraction = bits & low_bits(format.fraction_bits);
  const u64 significand = fraction | u64{exponent != 0} << format.fraction_bits;
  const u64 unit = u64(1023 + std::max(exponent, 1) - format.bias() - format.fraction_bits) << 52;
  double value = significand * bit_cast<double>(unit);
  if (magnitude >= format.overflow()) value = fraction ? NAN : INFINITY;
  return bits & format.sign() ? -value : value;
}

u64 encode(double value, Type type, Rounding rounding, bool stays_finite) {
  const u64 bits = bit_cast<u64>(value);
  if (type == Type::kF64) return bits;
  const Format format = format_of(type);
  if (std::isnan(value)) return format.nan() << format.padding;
  const bool negative = bits >> 63;
  const int exponent = int(bits >> 52 & 0x7FF) - 1023;
  const u64 significand = (bits & low_bits(52)) | u64{exponent > -1023} << 52;
  const int stored = std::max(exponent, 1 - format.bias());
  const u32 dropped = std::min(52 - int(format.fraction_bits) + stored - exponent, 63);
  u64 magnitude = significand >> dropped;
  magnitude += rounds_away(rounding, negative, magnitude, significand & low_bits(dropped),
                           u64{1} << (dropped - 1));
  magnitude += u64(stored + format.bias() - 1) << format.fraction_bits;  // the leading 1 adds one
  if (magnitude >= format.overflow()) {
    const bool overflows = std::isinf(value) || rounds_away(rounding, negative, 0, 2, 1);
    magnitude = format.overflow() - (stays_finite || !overflows);
  }
  return (magnitude | (negative ? format.sign() : 0)) << format.padding;
}

u64 flushed(u64 bits, Type type) {
  const Format format = format_of(type);
  const u64 exponent = low_bits(format.exponent_bits) << (format.fraction_bits + format.padding);
  return bits & exponent ? bits : bits & format.sign() << format.padding;
}

}  // namespace kbuild::gpu
