// A kbuild.packing.Weight, checked and reduced to what the exports take.
#pragma once

#include "common/marlin_shape.h"
#include "operations.h"

namespace kbuild {

enum class Format { kU4B8, kU4, kU8B128, kFp8, kNvfp4, kMxfp4 };

// What one operation can multiply by.
struct WeightKind {
  std::initializer_list<Format> formats;
  bool stacked = false;  // one matrix for each expert
  bool bias = false;
  bool act_order = false;
};

struct Weight {
  Weight(Call& call, py::handle weight, const WeightKind& kind);

  // Refuses activations [rows, K] of another type or width than this weight was packed for.
  void expect_input(const Tensor& a) const;

  Format format;
  FerrumScalarType value_type;
  DataType activation;
  int experts = 1, k, n, group_size, groups;
  Tensor values, scales, zeros, bias, g_idx, perm, global_scale;
};

constexpr const char* kTileRule = "K and N that are multiples of 64, and one of them of 128";

constexpr FerrumScalarType scalar_type(DataType type) {
  return type == kFloat16    ? FERRUM_TYPE_F16
         : type == kBfloat16 ? FERRUM_TYPE_BF16
                             : FERRUM_TYPE_FE4M3FN;
}

}  // namespace kbuild
