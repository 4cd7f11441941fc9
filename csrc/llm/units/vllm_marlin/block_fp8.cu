// Takes FP8 checkpoints with one scale for each 128x128 block to Marlin's layouts.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "vllm_marlin/repack_rules.h"

namespace kbuild::units {

constexpr int kScaleBlock = 128;
constexpr int kTileK = 16;
constexpr int kTileN = 64;
constexpr int kTileWords = kTileK * kTileN / 4;

// A block for each tile, a thread for each of its words. Tiles that share rows of the input are
// neighbours in x, so they run together and share its cache lines.
__global__ void repack_block_fp8(const std::uint16_t* __restrict__ byte_pairs,
                                 std::uint32_t* __restrict__ tiles, int size_k) {
  const unsigned lane = threadIdx.x / 8, word = threadIdx.x % 8;
  const std::size_t n = kTileN * blockIdx.y + 8 * word + lane / 4;
  const std::size_t k = kTileK * blockIdx.x + 2 * (lane % 4);
  const std::uint16_t* pair = byte_pairs + (n * size_k + k) / 2;
  const std::size_t tile = std::size_t{blockIdx.x} * gridDim.y + blockIdx.y;
  // Low to high, the bytes at k, k + 8, k + 1 and k + 9.
  tiles[tile * kTileWords + threadIdx.x] = __byte_perm(pair[0], pair[4], 0x5140);
}

// A block for each scale, a thread for each of its columns. Marlin's permutations of scales move a
// column within its 64 at most, so on these rows they change nothing.
__global__ void spread_block_scales(const __nv_bfloat16* __restrict__ block_scales,
                                    __half* __restrict__ column_scales) {
  // The product moves E4M3's bits into an f16, whose exponent bias is larger by 8.
  constexpr float kExponentBias = 256.0f;
  const unsigned group = blockIdx.x, column_block = blockIdx.y;
  const float scale = __bfloat162float(block_scales[column_block * gridDim.x + group]);
  column_scales[(group * gridDim.y + column_block) * kScaleBlock + threadIdx.x] =
      __float2half(scale * kExponentBias);
}

}  // namespace kbuild::units

using namespace kbuild::units;

int ferrum_block_fp8_group128_repack(const void* row_major, void* marlin_packed, int size_k,
                                     int size_n, cudaStream_t stream) {
  return run_export(__func__, repack_status, [&] {
    require_weight_size(size_k, kScaleBlock, size_n, kScaleBlock);
    require_pointer("row_major", row_major);
    require_pointer("marlin_packed", marlin_packed);
    launch(repack_block_fp8, {dim3(size_k / kTileK, size_n / kTileN), kTileWords, 0, stream},
           static_cast<const std::uint16_t*>(row_major), static_cast<std::uint32_t*>(marlin_packed),
           size_k);
  });
}

int ferrum_block_fp8_group128_scales(const void* inverse_scales_bf16, void* marlin_scales_f16,
                                     int size_k, int size_n, cudaStream_t stream) {
  return run_export(__func__, repack_status, [&] {
    require_weight_size(size_k, kScaleBlock, size_n, kScaleBlock);
    require_pointer("inverse_scales_bf16", inverse_scales_bf16);
    require_pointer("marlin_scales_f16", marlin_scales_f16);
    launch(spread_block_scales,
           {dim3(size_k / kScaleBlock, size_n / kScaleBlock), kScaleBlock, 0, stream},
           static_cast<const __nv_bfloat16*>(inverse_scales_bf16),
           static_cast<__half*>(marlin_scales_f16));
  });
}
