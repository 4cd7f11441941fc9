#include <cuda_fp16.h>
#include <mma.h>

#include <cassert>

#include "scenario.h"

__global__ void peek(const int* in, int at, int* out) {
  *out = in[at] + 1;  // finds OutOfBounds, UseAfterFree or Misaligned
}

SCENARIO(before_an_allocation) {
  int* out = fresh(1);
  peek<<<1, 1>>>(indices(8), faulty ? -1 : 7, out);
  expect_one(out, 8);
}

SCENARIO(after_an_asynchronous_free) {
  int *in = indices(8), *out = fresh(1);
  if (faulty) OK(cudaFreeAsync(in, 0));
  peek<<<1, 1>>>(in, 2, out);
  expect_one(out, 3);
}

SCENARIO(between_two_words) {
  int* out = fresh(1);
  peek<<<1, 1>>>((int*)(zeros<char>(16) + (faulty ? 2 : 4)), 0, out);
  expect_one(out, 1);
}

__global__ void fill_dynamic(int* out) {
  extern __shared__ int dynamic[];
  dynamic[threadIdx.x] = threadIdx.x;  // finds OutOfBounds
  __syncthreads();
  *out = dynamic[5];
}

SCENARIO(past_dynamic_shared_memory) {
  int* out = fresh(1);
  fill_dynamic<<<1, 33, faulty ? 128 : 132>>>(out);
  expect_one(out, 5);
}

__device__ __noinline__ int nested(int depth, int at) {
  int own[5] = {depth, 1, 2, 3, 4};
  return own[at] + (depth ? nested(depth - 1, at) * 2 : 0);  // finds OutOfBounds
}

__global__ void recurse(int at, int* out) { out[threadIdx.x] = nested(threadIdx.x % 4, at); }

SCENARIO(past_a_frame_in_recursion) {
  int* out = fresh(32);
  recurse<<<1, 32>>>(faulty ? 9 : 0, out);
  expect_each(out, 32, [](int i) { return (2 << i % 4) - i % 4 - 2; });
}

__global__ void grow(int count, int at, int* out) {
  int* own = static_cast<int*>(alloca((count + threadIdx.x) * sizeof(int)));
  int* more = static_cast<int*>(alloca(count * sizeof(int)));
  for (int i = 0; i < count + threadIdx.x; ++i) own[i] = i, more[i % count] = 100;
  out[threadIdx.x] = own[at + threadIdx.x] + more[at % count];  // finds OutOfBounds
}

SCENARIO(past_what_alloca_gave) {
  int* out = fresh(32);
  grow<<<1, 32>>>(5, faulty ? 5 : 4, out);
  expect_each(out, 32, [](int i) { return 104 + i; });
}

__global__ void decide(const int* in, int* out) {
  if (in[threadIdx.x] > 5) *out = 1;  // finds UninitializedRead
}

SCENARIO(a_branch_on_what_a_copy_left_unwritten) {
  int *source = fresh(32), *in = zeros(32), *out = zeros(1);
  OK(cudaMemset(source, 0, faulty ? 127 : 128));
  OK(cudaMemcpy(in, source, 128, cudaMemcpyDeviceToDevice));
  decide<<<1, 32>>>(in, out);
  OK(cudaDeviceSynchronize());
}

__global__ void low_bytes(const unsigned* in, unsigned mask, unsigned* out) {
  unsigned word = *in;  // finds UninitializedRead
  *out = (word << 8 | 1) & mask;
}

SCENARIO(only_clean_bytes_are_kept) {
  unsigned *in = fresh<unsigned>(1), *out;
  OK(cudaMallocManaged(&out, 4));
  OK(cudaMemset(in, 7, 1));
  low_bytes<<<1, 1>>>(in, faulty ? 0xFFFFFF : 0xFFFF, out);
  OK(cudaDeviceSynchronize());
  EXPECT(*out == 0x701);
}

__global__ void square_pair(const half2* in, bool high, float* out) {
  half2 pair = *in;  // finds UninitializedRead
  pair = __hmul2(pair, pair);
  *out = high ? __high2float(pair) : __low2float(pair);
}

SCENARIO(the_halves_of_a_pair_stay_apart) {
  half2* in = fresh<half2>(1);
  float* out = fresh<float>(1);
  OK(cudaMemset(in, 0, 2));
  square_pair<<<1, 1>>>(in, faulty, out);
  expect_one(out, 0);
}

__global__ void multiply(const half* a, const half* b, float* c) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  load_matrix_sync(left, a, 16);  // finds UninitializedRead
  load_matrix_sync(right, b, 16);
  mma_sync(sum, left, right, sum);
  store_matrix_sync(c, sum, 16, mem_row_major);
}

SCENARIO(padding_reaches_only_its_own_rows) {
  half* a = fresh<half>(256);
  float* c = fresh<float>(256);
  OK(cudaMemset(a, 0, 5 * 32));
  multiply<<<1, 32>>>(a, indices<half>(256), c);
  expect_each(c, faulty ? 81 : 80, [](int) { return 0; });
}

__global__ void shuffle_among(unsigned mask, int* out) {
  out[threadIdx.x] = __shfl_sync(mask, threadIdx.x, 3);  // finds BarrierDivergence
}

SCENARIO(a_lane_outside_its_own_mask) {
  int* out = fresh(32);
  shuffle_among<<<1, 32>>>(faulty ? 0xFFFF : ~0u, out);
  expect_each(out, 32, [](int) { return 3; });
}

__global__ void await(volatile int* flags, int awaited, int* tries) {
  int count = 0;
  if (threadIdx.x == 0) flags[blockIdx.x] = 1;
  while (!flags[awaited]) ++count, __nanosleep(20);  // finds Deadlock
  if (count < 0) *tries = count;
  __syncthreads();
}

SCENARIO(waiting_for_a_block_that_cannot_be_resident) {
  await<<<217, 1024>>>(zeros(217), faulty ? 216 : 215, fresh(1));
  OK(cudaDeviceSynchronize());
}

__global__ void two_barriers(int second) {
  asm volatile("bar.sync %0, 64;" ::"r"(threadIdx.x < 32 ? 1 : second));  // finds Deadlock
}

SCENARIO(warps_at_different_barriers) {
  two_barriers<<<1, 64>>>(faulty ? 2 : 1);
  OK(cudaDeviceSynchronize());
}

__global__ void count_in_twos(unsigned long long end, volatile unsigned* step, unsigned* out) {
  unsigned sum = 0, by = *step;
#pragma unroll 1
  for (unsigned long long i = 0; i != end; i += 2) sum = sum * 3 + by;  // finds InstructionLimit
  *out = sum;
}

SCENARIO(a_long_loop_is_no_deadlock) {
  unsigned* out = fresh<unsigned>(1);
  count_in_twos<<<1, 32>>>(2000000 + faulty, zeros<unsigned>(1), out);
  expect_one(out, 0);
}

__global__ void insist(int value) {
  assert(value != threadIdx.x);  // finds Trap
}

SCENARIO(a_failed_assertion) {
  insist<<<1, 32>>>(faulty ? 9 : -1);
  OK(cudaDeviceSynchronize());
}

__global__ void sample(cudaTextureObject_t texture, float* out) {
  *out = texture ? tex1Dfetch<float>(texture, 0) : 4;  // finds Unsupported
}

SCENARIO(a_texture_matters_only_once_it_is_reached) {
  float* out = fresh<float>(1);
  sample<<<1, 1>>>(faulty, out);
  expect_one(out, 4);
}
