// Stands in for torch's header. Upstream's FP8 conversions name one of its types, in a function
// that no unit calls.
#pragma once

namespace c10 {

struct Float8_e4m3fn {
  struct Bits {};
  static constexpr __host__ __device__ Bits from_bits() { return {}; }

  template <typename... Arguments>
  __host__ __device__ explicit Float8_e4m3fn(Arguments...) {}
};

}  // namespace c10
