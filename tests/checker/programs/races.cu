#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include <cuda/atomic>
#include <cuda/barrier>

#include "scenario.h"

namespace cg = cooperative_groups;

__global__ void halve(bool faulty, const int* in, int* out) {
  __shared__ int sums[256];
  int t = threadIdx.x;
  sums[t] = in[blockIdx.x * 256 + t];
  __syncthreads();
#pragma unroll 1
  for (int step = 128; step; step /= 2) {
    if (t < step) sums[t] += sums[t + step];  // finds SharedRace
    faulty ? __syncwarp() : __syncthreads();
  }
  if (t == 0) atomicAdd(out, sums[0]);
}

SCENARIO(a_warps_barrier_for_a_blocks) {
  int* out = zeros(1);
  halve<<<200, 256>>>(faulty, indices(51200), out);
  expect_one(out, 51199.0 * 25600);
}

__global__ void trade(bool faulty, int* out) {
  __shared__ int slots[32];
  int t = threadIdx.x;
  slots[t] = t;  // finds SharedRace
  __syncwarp(0xFFu << (t & 24));
  out[t] = slots[t ^ (faulty ? 8 : 4)];  // finds SharedRace
}

SCENARIO(lanes_outside_the_mask) {
  int* out = fresh(32);
  trade<<<1, 32>>>(faulty, out);
  expect_each(out, 32, [](int i) { return i ^ 4; });
}

__global__ void overwrite(bool faulty, int* out) {
  __shared__ int value;
  int warp = threadIdx.x / 32;
  if (threadIdx.x == 0) value = 5;
  __syncthreads();
  if (warp < 5) out[threadIdx.x] = value + 1;  // finds SharedRace
  if (!faulty || warp != 2) asm volatile("bar.sync 1, %0;" ::"r"(faulty ? 160 : 192) : "memory");
  if (threadIdx.x == 160) *(volatile int*)&value = 6;  // finds SharedRace
}

SCENARIO(one_reader_of_many_is_not_waited_for) {
  int* out = fresh(160);
  overwrite<<<1, 192>>>(faulty, out);
  expect_each(out, 160, [](int) { return 6; });
}

__global__ void look_ahead(int used, int* out) {
  __shared__ int slots[64];
  int t = threadIdx.x, ahead;
  slots[t] = t;
  __syncthreads();
  unsigned from = __cvta_generic_to_shared(slots + (t ^ 32));
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(ahead) : "r"(from) : "memory");  // finds SharedRace
  slots[t] = -t;                                                                 // finds SharedRace
  __syncthreads();
  out[t] = t == used ? ahead : slots[0];
}

SCENARIO(a_read_before_the_write_counts_only_if_used) {
  int* out = fresh(64);
  look_ahead<<<1, 64>>>(faulty ? 3 : -1, out);
  expect_each(out, 64, [](int) { return 0; });
}

__global__ void count(bool faulty, int* out) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;  // finds SharedRace
  if (!faulty) __syncthreads();
  atomicAdd(&total, 1);  // finds SharedRace
  __syncthreads();
  *out = total;
}

SCENARIO(atomics_hide_no_plain_write) {
  int* out = fresh(1);
  count<<<1, 96>>>(faulty, out);
  expect_one(out, 96);
}

__global__ void add_in_scope(bool faulty, int* total) {
  faulty ? atomicAdd_block(total, 1) : atomicAdd(total, 1);  // finds GlobalRace
}

SCENARIO(atomics_of_too_narrow_a_scope) {
  int* total = zeros(1);
  add_in_scope<<<3, 32>>>(faulty, total);
  expect_one(total, 96);
}

__global__ void add_by_swapping(bool faulty, int* total) {
  int seen = *total, expected;  // finds GlobalRace
  do {
    expected = seen;
    seen = atomicCAS(total, expected, expected + 1);  // finds GlobalRace
  } while (seen != expected);
  if (faulty && blockIdx.x == 0) *total = 0;  // finds GlobalRace
}

SCENARIO(a_plain_load_may_start_a_loop_of_swaps) {
  int* total = zeros(1);
  add_by_swapping<<<3, 32>>>(faulty, total);
  expect_one(total, 96);
}

__device__ unsigned finished;

__global__ void last_adds_up(bool faulty, int* parts, int* out) {
  __shared__ bool last;
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = blockIdx.x;  // finds GlobalRace
    if (!faulty) __threadfence();
    last = atomicAdd(&finished, 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!last) return;
  for (int i = threadIdx.x; i < gridDim.x; i += 64) atomicAdd(out, parts[i]);  // finds GlobalRace
  if (threadIdx.x == 63) finished = 0;
}

SCENARIO(the_last_block_adds_up) {
  int *parts = fresh(3000), *out = zeros(1);
  for (int i = 0; i < 2; ++i) last_adds_up<<<3000, 64>>>(faulty, parts, out);
  expect_one(out, 2999 * 3000);
}

__global__ void overwrite_when_read(int unheard, int* data, int* readers, int* out) {
  cuda::atomic_ref<int, cuda::thread_scope_device> done(*readers);
  if (blockIdx.x < 5) {
    out[blockIdx.x] = data[1] + 1;  // finds GlobalRace
    if (blockIdx.x != unheard) done.fetch_add(1, cuda::memory_order_release);
    return;
  }
  while (done.load(cuda::memory_order_acquire) < 5 - (unheard >= 0)) {
  }
  data[1] = 7;  // finds GlobalRace
}

SCENARIO(one_block_of_many_readers_is_not_waited_for) {
  int* out = fresh(5);
  overwrite_when_read<<<6, 1>>>(faulty ? 1 : -1, indices(2), zeros(1), out);
  expect_each(out, 5, [](int) { return 2; });
}

__global__ void take_turns(bool faulty, int* word, int* total) {
  cuda::atomic_ref<int, cuda::thread_scope_device> lock(*word);
  while (lock.exchange(1, cuda::memory_order_acquire)) {
  }
  *total += 1;  // finds GlobalRace
  lock.store(0, faulty ? cuda::memory_order_relaxed : cuda::memory_order_release);
}

SCENARIO(lanes_spin_on_their_own_warp) {
  int* total = zeros(1);
  take_turns<<<4, 96>>>(faulty, zeros(1), total);
  expect_one(total, 384);
}

__global__ void rotate(bool faulty, int* a, int* b) {
  cg::grid_group grid = cg::this_grid();
  int i = grid.thread_rank();
  for (int round = 0; round < 3; ++round) {
    b[i] = a[(i + 100) % grid.size()];  // finds GlobalRace
    grid.sync();
    a[i] = b[i];  // finds GlobalRace
    if (!faulty) grid.sync();
  }
}

SCENARIO(the_whole_grid_meets) {
  int *a = indices(6400), *b = fresh(6400);
  void* arguments[] = {&faulty, &a, &b};
  OK(cudaLaunchCooperativeKernel(rotate, 100, 64, arguments));
  expect_each(a, 6400, [](int i) { return (i + 300) % 6400; });
}

__global__ void double_buffer(bool faulty, const int* in, int* out) {
  __shared__ int stages[2][64];
  int t = threadIdx.x, sum = 0;
  for (int i = 0; i <= 4; ++i) {
    if (i < 4) __pipeline_memcpy_async(&stages[i % 2][t], in + 64 * i + t, 4);  // finds SharedRace
    __pipeline_commit();
    faulty ? __pipeline_wait_prior(2) : __pipeline_wait_prior(1);
    if (i) sum += stages[(i - 1) % 2][t];  // finds SharedRace
  }
  out[t] = sum;
}

SCENARIO(a_wait_for_too_old_a_group) {
  int* out = fresh(64);
  double_buffer<<<1, 64>>>(faulty, indices(256), out);
  expect_each(out, 64, [](int i) { return 4 * i + 384; });
}

#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ void copy_under_barrier(bool faulty, const int* in, int* out) {
  __shared__ alignas(16) int tile[256];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  cg::thread_block block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, 64);
  block.sync();
  int sum = 0;
  for (int i = 0; i < 3; ++i) {
    cuda::memcpy_async(block, tile, in + 256 * i, cuda::aligned_size_t<16>(1024),
                       barrier);  // finds SharedRace
    faulty ? block.sync() : barrier.arrive_and_wait();
    sum += tile[255 - threadIdx.x];  // finds SharedRace
    barrier.arrive_and_wait();
  }
  out[threadIdx.x] = sum;
}

SCENARIO(copies_end_with_an_mbarriers_phase) {
  int* out = fresh(64);
  copy_under_barrier<<<1, 64>>>(faulty, indices(768), out);
  expect_each(out, 64, [](int i) { return 3 * (255 - i) + 768; });
}

__global__ void write_halves(int shift, short* out) {
  out[threadIdx.x >> shift] = threadIdx.x;  // finds GlobalRace
}

SCENARIO(parts_of_one_word) {
  short* out = fresh<short>(64);
  write_halves<<<1, 64>>>(faulty, out);
  expect_each(out, 64, [](int i) { return i; });
}

__global__ void shift_in_place(int by, int* data) {
  int i = blockIdx.x * 256 + threadIdx.x;
  data[i] = data[i + (i == 150000 ? by : 0)] + 1;  // finds GlobalRace
}

SCENARIO(a_race_among_many_blocks) {
  int* data = indices(256000);
  shift_in_place<<<1000, 256>>>(faulty ? 100000 : 0, data);
  expect_each(data, 256000, [](int i) { return i + 1; });
}

__global__ void increment(int* data) {
  data[threadIdx.x] += 1;  // finds GlobalRace
}

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

SCENARIO(the_legacy_stream_orders_only_blocking_ones) {
  int* data = fresh(32);
  OK(cudaMemset(data, 0, 128));
  increment<<<1, 32, 0, new_stream(faulty ? cudaStreamNonBlocking : 0)>>>(data);
  expect_each(data, 32, [](int) { return 1; });
}

SCENARIO(a_copy_does_not_wait_for_another_stream) {
  int *data = zeros(32), host[32];
  cudaStream_t stream = new_stream();
  increment<<<1, 32, 0, stream>>>(data);
  if (!faulty) OK(cudaStreamSynchronize(stream));
  OK(cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost));
}

__global__ void spread(const int* data, int* out) {
  out[blockIdx.x * 32 + threadIdx.x] = data[threadIdx.x];  // finds GlobalRace
}

// Gives a stream that comes after the later readers, and unless faulty after the first.
cudaStream_t read_in_two_streams(const int* data) {
  int *one = fresh(32), *many = fresh(96);
  cudaStream_t first = new_stream(), second = faulty ? new_stream() : first;
  spread<<<1, 32, 0, first>>>(data, one);
  spread<<<3, 32, 0, second>>>(data, many);
  return second;
}

SCENARIO(later_readers_hide_no_stream_from_a_kernel) {
  int* data = zeros(32);
  write_halves<<<1, 64, 0, read_in_two_streams(data)>>>(0, reinterpret_cast<short*>(data));
}

SCENARIO(later_readers_hide_no_stream_from_a_fill) {
  int* data = zeros(32);
  OK(cudaMemsetAsync(data, 1, 128, read_in_two_streams(data)));
}

SCENARIO(the_branches_of_a_graph) {
  int* data = zeros(64);
  cudaStream_t trunk = new_stream(), branch = new_stream();
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaEventCreate(&event));
  OK(cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal));
  increment<<<1, 64, 0, trunk>>>(data);
  OK(cudaEventRecord(event, trunk));
  OK(cudaStreamWaitEvent(branch, event));
  increment<<<1, 32, 0, trunk>>>(data);
  increment<<<1, 32, 0, branch>>>(data + (faulty ? 31 : 32));
  OK(cudaEventRecord(event, branch));
  OK(cudaStreamWaitEvent(trunk, event));
  OK(cudaStreamEndCapture(trunk, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(executable, trunk));
  expect_each(data, 64, [](int) { return 4; });
}

SCENARIO(freeing_in_another_stream) {
  int* data = zeros(32);
  cudaStream_t stream = new_stream();
  increment<<<1, 32, 0, stream>>>(data);
  OK(cudaFreeAsync(data, faulty ? new_stream() : stream));
}
