// PTX's types and state spaces.
#pragma once

#include <optional>
#include <string_view>

#include "base/basics.h"

namespace kbuild::gpu {

// clang-format off
enum class Type : u8 {
  kB1, kB8, kB16, kB32, kB64, kB128,
  kU4, kU8, kU16, kU32, kU64,
  kS4, kS8, kS16, kS32, kS64,
  kE4m3, kE5m2, kF16, kBf16, kTf32, kF32, kF64,
  kE4m3x2, kE5m2x2, kF16x2, kBf16x2,
  kPred,
};

constexpr struct { std::string_view name; u8 bits; } kTypes[] = {
  {"b1", 1}, {"b8", 8}, {"b16", 16}, {"b32", 32}, {"b64", 64}, {"b128", 128},
  {"u4", 4}, {"u8", 8}, {"u16", 16}, {"u32", 32}, {"u64", 64},
  {"s4", 4}, {"s8", 8}, {"s16", 16}, {"s32", 32}, {"s64", 64},
  {"e4m3", 8}, {"e5m2", 8}, {"f16", 16}, {"bf16", 16}, {"tf32", 32}, {"f32", 32}, {"f64", 64},
  {"e4m3x2", 16}, {"e5m2x2", 16}, {"f16x2", 32}, {"bf16x2", 32},
  {"pred", 1},
};
// clang-format on

constexpr u32 bits_of(Type type) { return kTypes[int(type)].bits; }
constexpr u32 bytes_of(Type type) { return (bits_of(type) + 7) / 8; }
constexpr u32 slots_of(Type type) { return (bits_of(type) + 31) / 32; }
constexpr std::string_view name_of(Type type) { return kTypes[int(type)].name; }
constexpr bool is_signed(Type type) { return type >= Type::kS4 && type <= Type::kS64; }
constexpr bool is_integer(Type type) { return type <= Type::kS64; }
constexpr bool is_float(Type type) { return type >= Type::kE4m3 && type <= Type::kBf16x2; }
constexpr bool is_pair(Type type) { return type >= Type::kE4m3x2 && type <= Type::kBf16x2; }

constexpr Type element_of(Type type) {
  return is_pair(type) ? Type(int(type) - int(Type::kE4m3x2) + int(Type::kE4m3)) : type;
}

// The low bits of `value`, with its sign if the type has one.
constexpr u64 extended(u64 value, Type type) {
  const u32 unused = 64 - bits_of(type);
  return is_signed(type) ? u64(i64(value << unused) >> unused) : value << unused >> unused;
}

inline std::optional<Type> type_named(std::string_view name) {
  for (const auto& type : kTypes) {
    if (type.name == name) return Type(&type - kTypes);
  }
  return {};
}

enum class Space : u8 { kGeneric, kGlobal, kConstant, kShared, kLocal, kParameter, kRegister };

inline std::optional<Space> space_named(std::string_view name) {
  if (name == "global") return Space::kGlobal;
  if (name == "const") return Space::kConstant;
  if (name == "shared" || name == "shared::cta") return Space::kShared;
  if (name == "local") return Space::kLocal;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::kParameter;
  if (name == "reg") return Space::kRegister;
  return {};
}

}  // namespace kbuild::gpu
