// One group size of the original Marlin.
#include <utility>

#include "marlin/kernels.h"
#include "quantization/marlin/dense/marlin_device.cuh"

namespace kbuild::units {

// Upstream's kernel, after a step to the expert of this row of the grid if there are experts.
template <int kThreads, int kRowBlocks, int kTileN, int kTileK, int kGroupBlocks>
__global__ void classic_marlin(Operands on, Experts experts) {
  if (experts.row_counts) {
    const std::int64_t expert = experts.active_ids ? experts.active_ids[blockIdx.y] : blockIdx.y;
    // Given more rows than its tile, the kernel would take locks that are the next expert's.
    on.m = min(experts.row_counts[expert], on.m);
    if (on.m <= 0) return;
    const std::int64_t first_row = experts.row_offsets[expert];
    on.a += first_row * (on.k / 8);
    on.c += first_row * (on.n / 8);
    on.b += expert * experts.b_stride;
    on.scales += expert * experts.scale_stride;
    on.locks += expert * experts.lock_stride;
  }
  marlin_dense::Marlin<kThreads, kRowBlocks, kTileN / 16, kTileK / 16, kClassicStages,
                       kGroupBlocks>(on.full_n, on.a, on.b, on.c, on.scales, on.m, on.n, on.k,
                                     on.locks);
}

namespace {

template <int kIndex>
ClassicKernels::Kernel kernel_at() {
  constexpr ClassicTile tile = kClassicTiles[kIndex / kMaxRowBlocks];
  constexpr int group_blocks = KBUILD_GROUP == -1 ? -1 : KBUILD_GROUP / 16;
  return classic_marlin<tile.threads, kIndex % kMaxRowBlocks + 1, tile.n, tile.k, group_blocks>;
}

template <int... kIndices>
ClassicKernels instantiate(std::integer_sequence<int, kIndices...>) {
  return {kernel_at<kIndices>()...};
}

const Variant<ClassicKernels> variant(
    KBUILD_VARIANT_NAME,
    instantiate(std::make_integer_sequence<int, kClassicTileCount * kMaxRowBlocks>()));

}  // namespace
}  // namespace kbuild::units
