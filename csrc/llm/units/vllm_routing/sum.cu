// Adds up each token's experts. Upstream's kernel takes only two to four, and adds in 16 bits.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/declared.h"

namespace kbuild::units {

constexpr int kVector = 8;

template <typename T>
struct alignas(16) Vector {
  T at[kVector];
};

template <typename T>
__global__ void sum_experts(const T* __restrict__ x, T* __restrict__ out, int top_k, int d,
                            int64_t ldx, int64_t ldo) {
  const int64_t token = blockIdx.x;
  for (int i = threadIdx.x; i < d / kVector; i += blockDim.x) {
    float sums[kVector] = {};
    for (int slot = 0; slot < top_k; ++slot) {
      const auto terms = reinterpret_cast<const Vector<T>*>(x + (token * top_k + slot) * ldx)[i];
      for (int j = 0; j < kVector; ++j) sums[j] += static_cast<float>(terms.at[j]);
    }
    Vector<T> rounded;
    for (int j = 0; j < kVector; ++j) rounded.at[j] = static_cast<T>(sums[j]);
    reinterpret_cast<Vector<T>*>(out + token * ldo)[i] = rounded;
  }
}

}  // namespace kbuild::units

using namespace kbuild::units;

int ferrum_sum_experts(int type, const void* x, void* out, int top_k, int tokens, int d,
                       int64_t ldx, int64_t ldo, cudaStream_t stream) {
  return run_typed_call<__half, __nv_bfloat16>(__func__, type, [&](auto element) {
    using T = decltype(element);
    if (tokens == 0 || d == 0) return;
    launch(sum_experts<T>, block_per_row(tokens, d / kVector, 1024, stream),
           static_cast<const T*>(x), static_cast<T*>(out), top_k, d, ldx, ldo);
  });
}
