// The gated activations: out = f(gate) * up.
#include "common/declared.h"
#include "libtorch_stable/activation_kernels.cu"

using namespace kbuild::units;

namespace {

enum class Function { kSilu, kGelu, kGeluTanh, kClampedSilu };

struct Clamping {
  float limit = 0, alpha = 1, beta = 0;
};

template <typename T, Function kFunction>
auto kernel_for() {
  using Pair = typename vllm::PackedTypeConverter<T>::Type;
  constexpr auto kOfPair = kFunction == Function::kGelu       ? vllm::packed_gelu_kernel<Pair>
                           : kFunction == Function::kGeluTanh ? vllm::packed_gelu_tanh_kernel<Pair>
                                                              : vllm::packed_silu_kernel<Pair>;
  // The function of one element is only for rows that are not whole vectors.
  return vllm::act_and_mul_kernel<T, Pair, nullptr, kOfPair, /*act_first=*/true, /*use_vec=*/true,
                                  kFunction == Function::kClampedSilu>;
}

template <Function kFunction>
int activate(const char* name, int type, const void* gate, const void* up, void* out, int rows,
             int d, int64_t ldg, int64_t ldu, int64_t ldo, cudaStream_t stream,
             Clamping clamping = {}) {
  return run_typed_call<__half, __nv_bfloat16>(name, type, [&](auto element) {
    using T = decltype(element);
    if (rows == 0 || d == 0) return;
    launch(kernel_for<T, kFunction>(), block_per_row(rows, d / 8, 1024, stream),
           static_cast<T*>(out), static_cast<const T*>(gate), static_cast<const T*>(up), ldg, ldu,
           ldo, d, clamping.limit, clamping.alpha, clamping.beta);
  });
}

}  // namespace

int ferrum_gated_silu(int type, const void* gate, const void* up, void* out, int rows, int d,
                      int64_t ldg, int64_t ldu, int64_t ldo, cudaStream_t stream) {
  return activate<Function::kSilu>(__func__, type, gate, up, out, rows, d, ldg, ldu, ldo, stream);
}

int ferrum_gated_gelu(int type, const void* gate, const void* up, void* out, int rows, int d,
                      int64_t ldg, int64_t ldu, int64_t ldo, cudaStream_t stream) {
  return activate<Function::kGelu>(__func__, type, gate, up, out, rows, d, ldg, ldu, ldo, stream);
}

int ferrum_gated_gelu_tanh(int type, const void* gate, const void* up, void* out, int rows, int d,
                           int64_t ldg, int64_t ldu, int64_t ldo, cudaStream_t stream) {
  return activate<Function::kGeluTanh>(__func__, type, gate, up, out, rows, d, ldg, ldu, ldo,
                                       stream);
}

int ferrum_clamped_swiglu(int type, const void* gate, const void* up, void* out, float limit,
                          float alpha, float beta, int rows, int d, int64_t ldg, int64_t ldu,
                          int64_t ldo, cudaStream_t stream) {
  return activate<Function::kClampedSilu>(__func__, type, gate, up, out, rows, d, ldg, ldu, ldo,
                                          stream, {limit, alpha, beta});
}
