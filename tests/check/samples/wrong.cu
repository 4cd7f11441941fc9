#include <cuda_fp16.h>

__global__ void reverse(float* y, const float* x) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  y[threadIdx.x] = tile[63 - threadIdx.x];
}

__global__ void fill(float* y, int n) {
  if (const int i = blockIdx.x * 64 + threadIdx.x; i < n) y[i] = 1;
}

__global__ void add_one(float* y) { y[threadIdx.x] += 1; }

__global__ void copy(float* y, const float* x) { y[threadIdx.x] = x[threadIdx.x]; }

__global__ void fill_four(float4* y) { *y = {1, 1, 1, 1}; }

__global__ void nearly_copy(half* y, const half* x, int n) {
  if (const int i = blockIdx.x * 64 + threadIdx.x; i < n) y[i] = 1.02f * float(x[i]);
}

extern "C" {

void races(float* y, const float* x, cudaStream_t s) { reverse<<<1, 64, 0, s>>>(y, x); }

void overruns(float* y, int n, cudaStream_t s) { fill<<<n / 64 + 1, 64, 0, s>>>(y, n + n % 2); }

void stops_short(float* y, int n, cudaStream_t s) { fill<<<1024, 64, 0, s>>>(y, n); }

void accumulates(float* y, cudaStream_t s) { add_one<<<1, 64, 0, s>>>(y); }

void ignores_stream(float* y, const float* x, cudaStream_t) { copy<<<1, 64>>>(y, x); }

void ignores_stride(float* y, int64_t, int rows, cudaStream_t s) {
  fill<<<rows, 64, 0, s>>>(y, 8 * rows);
}

void assumes_alignment(float* y, cudaStream_t s) { fill_four<<<1, 1, 0, s>>>((float4*)y); }

int launches_nothing(float* y, int n, cudaStream_t s) {
  fill<<<(n + 63) / 64, 64, 0, s>>>(y, n);
  return cudaGetLastError();
}

void hides_failure(float* y, int n, cudaStream_t s) { fill<<<1, n, 0, s>>>(y, n); }

void miscalculates(void* y, const void* x, int n, cudaStream_t s) {
  nearly_copy<<<n / 64 + 1, 64, 0, s>>>((half*)y, (const half*)x, n);
}
}
