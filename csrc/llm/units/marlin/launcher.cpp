#include "marlin/launcher.h"

#include "common/device.h"
#include "quantization/marlin/dense/marlin_cuda_kernel.cu"

namespace kbuild::units {
namespace {

static_assert(kClassicStages == marlin_dense::STAGES);

// The largest stage is that of the 128x128 tile for 64 rows: f16 activations, 4-bit weights and
// f16 scales. Upstream's 96 KiB leave no room for the scales. Every GPU from sm_80 on has 99.
constexpr int kSharedBytes = kClassicStages * (64 * 128 * 2 + 128 * 128 / 2 + 128 * 2);

ClassicKernels::Kernel find_kernel(const ClassicKernels& kernels,
                                   const marlin_dense::thread_config_t& wanted, int row_blocks) {
  for (int i = 0; i < kClassicTileCount; ++i) {
    const ClassicTile& tile = kClassicTiles[i];
    if (tile.k == wanted.thread_k && tile.n == wanted.thread_n &&
        tile.threads == wanted.num_threads) {
      return kernels.by_tile_and_rows[i][row_blocks - 1];
    }
  }
  return nullptr;
}

}  // namespace

int automatic_tile_width(int m, int n, int k) {
  return marlin_dense::determine_thread_config(m, n, k).thread_n;
}

void launch_classic(const ClassicProduct& product, const ClassicKernels& kernels) {
  // Upstream chooses the tile and divides the rows, then calls this for each part.
  const auto launch_part = [&](const marlin_dense::thread_config_t& tile, int row_blocks,
                               const int4* a, int4* c, int rows) {
    const auto kernel = find_kernel(kernels, tile, row_blocks);
    if (!kernel) return false;
    Operands part = product.operands;
    part.a = a;
    part.c = c;
    part.m = rows;
    allow_shared_memory(kernel, product.device, kSharedBytes);
    launch(
        kernel,
        {dim3(product.sms, product.expert_count), tile.num_threads, kSharedBytes, product.stream},
        part, product.experts);
    return true;
  };
  const Operands& all = product.operands;
  marlin_dense::marlin_cuda(launch_part, all.a, all.b, all.c, const_cast<int4*>(all.scales), all.m,
                            all.n, all.k, all.locks, product.group_size, product.device,
                            product.stream, product.thread_k, product.thread_n, product.sms,
                            product.slabs);
}

}  // namespace kbuild::units
