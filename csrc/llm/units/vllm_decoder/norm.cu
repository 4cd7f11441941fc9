// RMS norm: of rows, of heads, and of the residual after an addition to it.
#include "common/declared.h"
#include "libtorch_stable/layernorm_kernels.cu"

using namespace kbuild::units;

namespace {

constexpr int kVector = 8;  // elements in 16 bytes

// Upstream's choice: with many rows, smaller blocks let a multiprocessor hold more of them.
Grid grid_for(int rows, int d, cudaStream_t stream) {
  return block_per_row(rows, d / kVector, rows < 256 ? 1024 : 256, stream);
}

// A token's heads lie side by side in x, and are rows of `out`.
int normalise(const char* name, int type, const void* x, const void* weight, void* out, float eps,
              float offset, int tokens, int heads, int d, int64_t ldx, int64_t ldo,
              cudaStream_t stream) {
  return run_typed_call<__half, __nv_bfloat16>(name, type, [&](auto element) {
    using T = decltype(element);
    if (tokens == 0 || heads == 0 || d == 0) return;
    require_int32_product("the number of rows", {tokens, heads});
    const int rows = tokens * heads;
    launch(vllm::rms_norm_kernel<T, kVector, /*NUM_DIMS=*/3, /*HasWeight=*/true>,
           grid_for(rows, d, stream), static_cast<T*>(out), static_cast<const T*>(x), d, ldx, 0,
           heads, 0, static_cast<const T*>(weight), offset, ldo, eps, rows, d);
  });
}

}  // namespace

int ferrum_rms_norm(int type, const void* x, const void* weight, void* out, float eps, float offset,
                    int rows, int d, int64_t ldx, int64_t ldo, cudaStream_t stream) {
  return normalise(__func__, type, x, weight, out, eps, offset, rows, 1, d, ldx, ldo, stream);
}

int ferrum_head_rms_norm(int type, const void* x, const void* weight, void* out, float eps,
                         float offset, int tokens, int heads, int d, int64_t ldx,
                         cudaStream_t stream) {
  return normalise(__func__, type, x, weight, out, eps, offset, tokens, heads, d, ldx, d, stream);
}

int ferrum_add_rms_norm(int type, const void* x, void* residual, const void* weight, void* out,
                        float eps, float offset, int rows, int d, int64_t ldx, int64_t ldo,
                        cudaStream_t stream) {
  return run_typed_call<__half, __nv_bfloat16>(__func__, type, [&](auto element) {
    using T = decltype(element);
    if (rows == 0 || d == 0) return;
    launch(vllm::fused_add_rms_norm_kernel<T, kVector, /*HasWeight=*/true>,
           grid_for(rows, d, stream), static_cast<T*>(const_cast<void*>(x)), ldx,
           static_cast<T*>(out), static_cast<T*>(residual), static_cast<const T*>(weight), offset,
           ldo, eps, rows, d);
  });
}
