// The words that every part of the virtual GPU uses.
#pragma once

#include <cstdint>
#include <cstring>

namespace kbuild::gpu {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

constexpr u32 kLanes = 32;
constexpr u32 kCacheLine = 64;  // what one core writes should not share one with what another uses

using Mask = u32;  // a bit for each lane of a warp
constexpr Mask kAllLanes = ~Mask{0};

// 32 bits for each lane. A 64-bit register is two of these, and a predicate is a mask in the first.
struct alignas(64) Lanes {
  u32 at[kLanes];

  u32& operator[](u32 lane) { return at[lane]; }
  const u32& operator[](u32 lane) const { return at[lane]; }
};

inline u32 lowest(Mask mask) { return __builtin_ctz(mask); }
inline u32 highest(Mask mask) { return 31 - __builtin_clz(mask); }
inline u32 count_of(Mask mask) { return __builtin_popcount(mask); }
constexpr Mask bit(u32 lane) { return Mask{1} << lane; }
constexpr bool has(Mask mask, u32 lane) { return mask >> lane & 1; }
constexpr u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }
constexpr u64 round_up(u64 value, u64 unit) { return (value + unit - 1) / unit * unit; }
constexpr u64 mix(u64 hash, u64 value) {
  const u64 product = (hash ^ value) * 0x9E3779B97F4A7C15;
  return (product ^ product >> 29) + 1;
}

// for (u32 lane : Each(mask))
struct Each {
  Mask left;

  explicit Each(Mask mask) : left(mask) {}
  Each begin() const { return *this; }
  Each end() const { return Each(0); }
  bool operator!=(const Each& other) const { return left != other.left; }
  u32 operator*() const { return lowest(left); }
  void operator++() { left &= left - 1; }
};

template <typename To, typename From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct Dim3 {
  u32 x, y, z;

  u64 volume() const { return u64{x} * y * z; }
  Dim3 point(u64 index) const { return {u32(index % x), u32(index / x % y), u32(index / x / y)}; }
};

}  // namespace kbuild::gpu
