// What the small kernels' exports share. They are declared calls: the recipe has their conditions.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/arguments.h"
#include "common/device.h"

namespace kbuild::units {

// Runs the body of an export whose status is a cudaError_t.
template <typename Body>
int run_call(const char* name, Body body) noexcept {
  const auto status_of = [](Cause cause) -> int {
    return cause.code ? cause.code : cudaErrorInvalidValue;
  };
  return run_export(name, status_of, body);
}

// The same with a type variable, whose value is `choice`. The body gets an element of that type.
template <typename... Types, typename Body>
int run_typed_call(const char* name, int choice, Body body) noexcept {
  return run_call(name, [&] {
    require_range("T", choice, 0, sizeof...(Types) - 1);
    int place = 0;
    ((place++ == choice ? body(Types{}) : void()), ...);
  });
}

// A block for each row, with a thread for each of its items: in whole warps, and up to `most`.
inline Grid block_per_row(int rows, std::int64_t items, int most, cudaStream_t stream) {
  const int threads = std::min<std::int64_t>((items + 31) / 32 * 32, most);
  return {dim3(rows), threads, 0, stream};
}

}  // namespace kbuild::units
