// Checks that exports of every kind make. Each message names the argument and the value that came.
#pragma once

#include <kbuild/ferrum_types.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "common/failure.h"
#include "common/variant.h"

namespace kbuild::units {

inline void require_pointer(const char* name, const void* pointer) {
  require(pointer != nullptr, name, " is null");
  require(reinterpret_cast<std::uintptr_t>(pointer) % 16 == 0, name, " is not 16-byte aligned");
}

// For an argument that would change the result: given but ignored, it would make a wrong one.
inline void require_pointer_iff(bool needed, const char* name, const void* pointer,
                                const char* purpose) {
  if (needed) return require_pointer(name, pointer);
  require(pointer == nullptr, name, " is only for ", purpose, ", and must be null");
}

inline void require_range(const char* name, std::int64_t value, std::int64_t least,
                          std::int64_t most = INT32_MAX) {
  require(value >= least, name, " is ", value, "; it must be at least ", least);
  require(value <= most, name, " is ", value, "; it must be at most ", most);
}

inline void require_multiple(const char* name, int value, int factor) {
  require(value % factor == 0, name, " is ", value, "; it must be a multiple of ", factor);
}

inline void require_one_of(const char* name, int value, std::initializer_list<int> allowed,
                           Fault fault = Fault::kBadArgument) {
  if (std::find(allowed.begin(), allowed.end(), value) != allowed.end()) return;
  std::string choices;
  for (const int& choice : allowed) {
    choices += text(choices.empty() ? "" : &choice + 1 == allowed.end() ? " or " : ", ", choice);
  }
  fail({fault}, name, " is ", value, "; it must be ", choices);
}

// Upstream's kernels work out most offsets in an int. No factor may be negative.
inline void require_int32_product(const char* name, std::initializer_list<int> factors) {
  std::int64_t product = 1;
  for (const int factor : factors) {
    product *= factor;
    require(product <= INT32_MAX, name, " is too large for the kernel's 32-bit offsets");
  }
}

// The fields with which every launch struct begins and ends. Nothing past the first two is read
// until they say that it is there.
template <typename Launch>
void require_launch_struct(const Launch* launch, std::uint32_t version, std::uint32_t known_flags) {
  require(launch != nullptr, "launch is null");
  require(launch->abi_version == version, "abi_version is ", launch->abi_version, "; it must be ",
          version);
  require(launch->struct_size == sizeof(Launch), "struct_size is ", launch->struct_size,
          "; it must be ", sizeof(Launch));
  require(launch->reserved == 0, "reserved is ", launch->reserved, "; it must be 0");
  require((launch->flags & ~known_flags) == 0, "flags has unknown bits, worth ",
          launch->flags & ~known_flags);
}

// A FerrumScalarType as the names of variants spell it.
inline const char* type_name(const char* field, int type) {
  constexpr const char* kNames[] = {"f16", "bf16", "s8", "u4", "u4b8", "u8b128", "nvfp4", "fp8"};
  require(type >= FERRUM_TYPE_F16 && type <= FERRUM_TYPE_FE4M3FN, field, " is ", type,
          ", an unknown type");
  return kNames[type - FERRUM_TYPE_F16];
}

template <typename Kernels>
const Kernels& require_variant(const std::string& name) {
  for (auto* variant = Variant<Kernels>::first; variant; variant = variant->next) {
    if (name == variant->name) return variant->kernels;
  }
  std::string built;
  for (auto* variant = Variant<Kernels>::first; variant; variant = variant->next) {
    built = text(variant->name, built.empty() ? "" : ", ", built);
  }
  fail({Fault::kNoKernel}, "the variant ", name, " was not built; this library has ",
       built.empty() ? "none" : built);
}

}  // namespace kbuild::units
