// Rotary embedding of the queries and the keys, in place.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/declared.h"
#include "libtorch_stable/pos_encoding_kernels.cu"

using namespace kbuild::units;

int ferrum_rotary(int type, void* query, void* key, const int* positions, const float* cos_sin,
                  bool interleaved, int tokens, int heads, int kv_heads, int head_size, int rotated,
                  int64_t ldq, int64_t ldk, cudaStream_t stream) {
  return run_typed_call<__half, __nv_bfloat16>(__func__, type, [&](auto element) {
    using T = decltype(element);
    const int most_heads = std::max(heads, kv_heads);
    if (tokens == 0 || most_heads == 0 || rotated == 0) return;
    require_int32_product("a token's size", {most_heads, head_size});
    launch(interleaved ? vllm::rotary_embedding_kernel<T, float, /*IS_NEOX=*/false>
                       : vllm::rotary_embedding_kernel<T, float, /*IS_NEOX=*/true>,
           block_per_row(tokens, most_heads * rotated / 2, 512, stream), positions,
           static_cast<T*>(query), static_cast<T*>(key), cos_sin, rotated, ldq, ldk, head_size,
           heads, kv_heads, head_size, /*rope_dim_offset=*/0, /*inverse=*/false);
  });
}
