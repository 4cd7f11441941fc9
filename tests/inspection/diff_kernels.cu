// Kernels that share one file's constant banks. Each macro edits what one of them reaches.
#include <cassert>
#include <cstdio>

#ifdef NEIGHBOUR  // comes first, and so moves all that the others use
__constant__ int earlier[5] = {9, 8, 7, 6, 5};
__device__ int other;
extern "C" __global__ void neighbour(int* out) {
  printf("first %d\n", earlier[3]);
  other = *out;
}
#line 500
#endif

#ifndef EDIT
#define EDIT 0
#endif

__constant__ float weights[2] = {1, EDIT ? 3.0f : 2.0f};
__constant__ float bias = 4;
__device__ int table[4] = {1, 2, 3, 4 + EDIT};
__device__ int counter;

__device__ __noinline__ int helper(int x) { return x * (7 + EDIT); }

namespace {
__global__ void hidden(int* out) { *out = 5 + EDIT; }
__global__ void kept_hidden(int* out) { *out = 5; }
}  // namespace

extern "C" {
void* addresses[] = {(void*)hidden, (void*)kept_hidden};

__global__ void code(int* out) { *out = 1 + EDIT; }
__global__ void constant(float* out) { *out *= weights[1]; }
__global__ void pointer(const float** out) { *out = weights; }
__global__ void variable(int* out) { *out = table[*out]; }
__global__ void callee(int* out) { *out = helper(*out); }
__global__ void string() { printf(EDIT ? "new\n" : "old\n"); }
__global__ void __launch_bounds__(128 << EDIT) bounds(int* out) { *out = 0; }

__global__ void shared(int* out) {
  __shared__ int tile[32 << EDIT];
  tile[threadIdx.x] = *out;
  __syncthreads();
  *out = tile[*out];
}

__global__ void __maxnreg__(EDIT ? 24 : 128) spilling(volatile float* out) {
  float held[40];
#pragma unroll
  for (int i = 0; i < 40; ++i) held[i] = out[i];
#pragma unroll
  for (int i = 0; i < 40; ++i) out[i] = held[39 - i];
}

__global__ void kept_constant(float* out) { *out *= bias; }
__global__ void kept_variable() { atomicAdd(&counter, 1); }
__global__ void kept_string() { printf("kept\n"); }
__global__ void kept_assert(int n) { assert(n > 0); }
}
