// Each row over its root mean square, by ggml's kernel.
#include <ggml-cuda/norm-kernels.cuh>

extern "C" int rms_norm(float* y, const float* x, int64_t ldx, float eps, int rows, int d,
                        cudaStream_t stream) {
  constexpr int kThreads = 256;
  if (rows == 0 || d == 0) return 0;
  rms_norm_f32<kThreads>
      <<<rows, kThreads, WARP_SIZE * sizeof(float), stream>>>(x, y, d, ldx, 0, 0, eps);
  return cudaGetLastError();
}
