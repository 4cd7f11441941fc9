// The kernels of one variant of vLLM's Marlin, dense or for experts.
#pragma once

#include <cstdint>

#include "common/variant.h"

namespace kbuild::units {

// The work of one thread block, in blocks of 16.
struct MarlinTile {
  int threads;
  int m_blocks;
  int n_blocks;
  int k_blocks;
  bool eight_rows;  // half of one block of rows

  constexpr bool operator==(const MarlinTile& other) const {
    return threads == other.threads && m_blocks == other.m_blocks && n_blocks == other.n_blocks &&
           k_blocks == other.k_blocks && eight_rows == other.eight_rows;
  }
};

// All that upstream's launchers choose from: three tiles for each of five row counts.
// clang-format off
inline constexpr MarlinTile kMarlinTiles[] = {
    {256, 1,  8, 8, true},  {128, 1, 8, 4, true},  {128, 1, 4, 8, true},
    {256, 1,  8, 8, false}, {128, 1, 8, 4, false}, {128, 1, 4, 8, false},
    {256, 2, 16, 4, false}, {128, 2, 8, 4, false}, {128, 2, 4, 8, false},
    {256, 3, 16, 4, false}, {128, 3, 8, 4, false}, {128, 3, 4, 8, false},
    {256, 4, 16, 4, false}, {128, 4, 8, 4, false}, {128, 4, 4, 8, false},
};
// clang-format on
inline constexpr int kMarlinTileCount = sizeof(kMarlinTiles) / sizeof(MarlinTile);

struct MarlinKernels {
  std::int64_t activation_type;  // the three types are ids of a vllm::ScalarType
  std::int64_t weight_type;
  std::int64_t scale_type;
  int group_blocks;
  const void* by_tile[kMarlinTileCount];
};

inline const void* find_marlin_kernel(std::int64_t activation_type, std::int64_t weight_type,
                                      int group_blocks, const MarlinTile& tile) {
  for (auto* variant = Variant<MarlinKernels>::first; variant; variant = variant->next) {
    const MarlinKernels& kernels = variant->kernels;
    if (kernels.activation_type != activation_type || kernels.weight_type != weight_type ||
        kernels.group_blocks != group_blocks) {
      continue;
    }
    for (int i = 0; i < kMarlinTileCount; ++i) {
      if (kMarlinTiles[i] == tile) return kernels.by_tile[i];
    }
  }
  return nullptr;
}

}  // namespace kbuild::units
