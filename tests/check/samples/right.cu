#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T>
__global__ void scale_rows(T* y, int64_t ldy, const T* x, int64_t ldx, const T* bias, float a,
                           int d) {
  for (int i = threadIdx.x; i < d; i += blockDim.x) {
    y[blockIdx.x * ldy + i] = a * float(x[blockIdx.x * ldx + i]) + (bias ? float(bias[i]) : 0);
  }
}

__global__ void look_up(int* y, const int* table, const int* at, int n) {
  if (const int i = blockIdx.x * 128 + threadIdx.x; i < n) y[i] = table[at[i]];
}

__global__ void add_up(float* sum, const float* x, int n) {
  float own = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) own += x[i];
  atomicAdd(sum, own);
}

__global__ void idle() {}

extern "C" int scale(int type, void* y, int64_t ldy, const void* x, int64_t ldx, const void* bias,
                     float a, int rows, int d, cudaStream_t stream) {
  const auto launch = [&](auto zero) {
    using T = decltype(zero);
    scale_rows<<<rows, 32, 0, stream>>>((T*)y, ldy, (const T*)x, ldx, (const T*)bias, a, d);
  };
  if (rows) type == 0 ? launch(float{}) : type == 1 ? launch(half{}) : launch(nv_bfloat16{});
  return cudaGetLastError();
}

extern "C" int gather(int* y, const int* table, const int* at, int n, cudaStream_t stream) {
  if (n) look_up<<<(n + 127) / 128, 128, 0, stream>>>(y, table, at, n);
  return cudaGetLastError();
}

extern "C" int total(float* sum, const float* x, int n) {
  cudaMemset(sum, 0, sizeof *sum);
  add_up<<<1, 32>>>(sum, x, n);
  return cudaGetLastError();
}
