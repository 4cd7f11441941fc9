// Writes new keys and values into the blocks that paged attention reads.
#include "common/declared.h"
#include "libtorch_stable/cache_kernels.cu"

using namespace kbuild::units;

namespace {

constexpr int kBlockTokens = 16;

template <typename T, typename Cached>
void write(const void* key, const void* value, const int* slots, void* key_cache, void* value_cache,
           const float* k_scale, const float* v_scale, int tokens, int kv_heads, int head_size,
           int ldk, int ldv, int64_t k_block, int64_t k_head, int64_t v_block, int64_t v_head,
           cudaStream_t stream) {
  constexpr int kPiece = 16 / sizeof(Cached);  // a thread's elements, which lie together in a key
  constexpr auto kFormat =
      sizeof(Cached) == 1 ? vllm::Fp8KVCacheDataType::kFp8E4M3 : vllm::Fp8KVCacheDataType::kAuto;
  if (tokens == 0 || kv_heads == 0 || head_size == 0) return;
  require_int32_product("a block's size", {kv_heads, head_size, kBlockTokens});
  const int pieces = kv_heads * head_size / kPiece;
  Grid grid = block_per_row(tokens, pieces, 512, stream);
  grid.blocks.y = (pieces + grid.threads - 1) / grid.threads;
  launch(vllm::reshape_and_cache_kernel<T, Cached, kFormat>, grid, static_cast<const T*>(key),
         static_cast<const T*>(value), static_cast<Cached*>(key_cache),
         static_cast<Cached*>(value_cache), slots, k_block, k_head, v_block, v_head, ldk, ldv,
         kv_heads, head_size, kBlockTokens, kPiece, k_scale, v_scale);
}

}  // namespace

// Both types are copied as their bits.
int ferrum_write_cache(int, const void* key, const void* value, const int* slots, void* key_cache,
                       void* value_cache, int tokens, int kv_heads, int head_size, int ldk, int ldv,
                       int64_t k_block, int64_t k_head, int64_t v_block, int64_t v_head,
                       cudaStream_t stream) {
  return run_call(__func__, [&] {
    write<uint16_t, uint16_t>(key, value, slots, key_cache, value_cache, nullptr, nullptr, tokens,
                              kv_heads, head_size, ldk, ldv, k_block, k_head, v_block, v_head,
                              stream);
  });
}

// Upstream's conversions take f16 as a uint16_t.
int ferrum_write_fp8_cache(int type, const void* key, const void* value, const int* slots,
                           void* key_cache, void* value_cache, const float* k_scale,
                           const float* v_scale, int tokens, int kv_heads, int head_size, int ldk,
                           int ldv, int64_t k_block, int64_t k_head, int64_t v_block,
                           int64_t v_head, cudaStream_t stream) {
  return run_typed_call<uint16_t, __nv_bfloat16>(__func__, type, [&](auto element) {
    write<decltype(element), uint8_t>(key, value, slots, key_cache, value_cache, k_scale, v_scale,
                                      tokens, kv_heads, head_size, ldk, ldv, k_block, k_head,
                                      v_block, v_head, stream);
  });
}
