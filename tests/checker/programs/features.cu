// Sound programs, whose results the host works out for itself.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

#include <cfenv>
#include <cmath>
#include <cstring>

#include "scenario.h"

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

template <class Function, class T>
__global__ void each_thread(Function function, T* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = function(i);
}

template <class T = int, class Function, class Value>
void expect_of(int blocks, int threads, Function function, Value value) {
  T* out = fresh<T>(blocks * threads);
  each_thread<<<blocks, threads>>>(function, out);
  expect_each(out, blocks * threads, value);
}

// The toolkit's headers have host code for these types, which knows nothing of PTX.
template <class T = int, class Function>
void expect_as_on_host(int blocks, Function function) {
  expect_of<T>(blocks, 256, function, function);
}

__host__ __device__ unsigned scrambled(unsigned i) {
  return (i * 2654435761u >> 7 ^ i) * 2246822519u;
}

__host__ __device__ float any_float(unsigned i) {
  unsigned bits = scrambled(i) & ~(i % 3 ? 0 : 0xFFF), near_one = (bits & 0x8FFFFFFF) + 0x37000000;
  float value;
  memcpy(&value, i % 2 ? &bits : &near_one, 4);
  return value == value ? value : 0;
}

SCENARIO(narrow_floats) {
#define SAME_BITS(convert) \
  expect_as_on_host(64, [] __host__ __device__(int i) -> int { return convert; })
  SAME_BITS(__half_raw(__float2half_rn(any_float(i))).x);
  SAME_BITS(__half_raw(__float2half_rz(any_float(i))).x);
  SAME_BITS(__half_raw(__float2half_rd(any_float(i))).x);
  SAME_BITS(__half_raw(__float2half_ru(any_float(i))).x);
  SAME_BITS(__half_raw(__double2half(any_float(i) * 1.0000001)).x);
  SAME_BITS(__half_raw(__int2half_rd(int(scrambled(i)) >> i % 32)).x);
  SAME_BITS(__nv_bfloat16_raw(__float2bfloat16_rn(any_float(i))).x);
  SAME_BITS(__nv_bfloat16_raw(__float2bfloat16_rz(any_float(i))).x);
  SAME_BITS(__half2int_rz(__float2half(any_float(i))));
  SAME_BITS(__nv_cvt_float2_to_fp8x2({any_float(i), any_float(i + 1)}, __NV_SATFINITE, __NV_E4M3));
  SAME_BITS(__nv_cvt_float_to_fp8(any_float(i), __NV_SATFINITE, __NV_E5M2));
  SAME_BITS(__nv_cvt_fp8_to_halfraw(i % 127 + i % 2 * 128, __NV_E4M3).x);
}

SCENARIO(directed_rounding) {
#define ROUNDS(T, mode, on_device, on_host)                                 \
  expect_of<T>(                                                             \
      8, 256,                                                               \
      [] __device__(int i) {                                                \
        T a = any_float(2 * i) * T(1.1), b = any_float(4 * i + 2);          \
        return on_device;                                                   \
      },                                                                    \
      [](int i) {                                                           \
        volatile T a = any_float(2 * i) * T(1.1), b = any_float(4 * i + 2); \
        std::fesetround(mode);                                              \
        volatile T result = on_host;                                        \
        std::fesetround(FE_TONEAREST);                                      \
        return T(result);                                                   \
      })
  ROUNDS(float, FE_UPWARD, __fadd_ru(a, b), a + b);
  ROUNDS(float, FE_DOWNWARD, __fmul_rd(a, b), a* b);
  ROUNDS(float, FE_TOWARDZERO, __fmaf_rz(a, b, a), std::fma(a, b, a));
  ROUNDS(float, FE_UPWARD, __fsqrt_ru(fabsf(a * 1) + 0 * b), std::sqrt(std::abs(a)) + 0 * b);
  ROUNDS(double, FE_DOWNWARD, __ddiv_rd(a, b), a / b);
  ROUNDS(double, FE_UPWARD, __fma_ru(a, b, a), std::fma(a, b, a));
}

SCENARIO(wide_integers) {
  expect_as_on_host<long long>(8, [] __host__ __device__(int i) {
    __int128 big = __int128(scrambled(i) * -77777777777LL) * (scrambled(i + 1) * 1234567ULL) + i;
    return (long long)(big / (scrambled(i) | 1) >> i % 40) ^ (long long)big % (i + 3);
  });
}

SCENARIO(the_maths_library) {
  auto all = [] __host__ __device__(int i) {
    double x = i * 0.37 + 0.1;
    float y = x;
    return sin(x * 1e6) + log(x) + pow(x, 0.3) + erf(x) + cbrt(x) + fmod(x, 0.7071) +
           atan2(x, 2.0) + tanhf(y) + expf(-y) + cosf(y) + log1pf(y) + rintf(y) + powf(y, 0.5f) +
           lgammaf(y / 50);
  };
  double* out = fresh<double>(256);
  each_thread<<<1, 256>>>(all, out);
  double host[256];
  OK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  for (int i = 0; i < 256; ++i) EXPECT(std::abs(host[i] - all(i)) < 1e-4);
}

SCENARIO(bytes_side_by_side) {
  auto bytewise = [](auto combine) {
    return [=](int i) {
      unsigned word = 0;
      for (int at = 0; at < 32; at += 8)
        word |= (combine(int8_t(scrambled(i) >> at), int8_t(scrambled(~i) >> at)) & 255) << at;
      return word;
    };
  };
#define BYTEWISE(intrinsic, result)                                                    \
  expect_of<unsigned>(                                                                 \
      2, 256, [] __device__(int i) { return intrinsic(scrambled(i), scrambled(~i)); }, \
      bytewise([](int a, int b) { return result; }))
  BYTEWISE(__vsubss4, std::max(-128, std::min(127, a - b)));
  BYTEWISE(__vabsdiffs4, std::abs(a - b));
  BYTEWISE(__vcmpgts4, -(a > b));
  BYTEWISE(__vmaxs4, std::max(a, b));
}

__global__ void in_large_tiles(int* out) {
  __shared__ int handed[256];
  const auto tile = cg::tiled_partition<128>(cg::this_thread_block());
  handed[threadIdx.x] = cg::reduce(tile, 1, cg::plus<int>()) + cg::exclusive_scan(tile, 1);
  tile.sync();
  out[threadIdx.x] = handed[threadIdx.x ^ 127];
}

SCENARIO(groups_of_several_warps) {
  int* out = fresh(256);
  in_large_tiles<<<1, 256>>>(out);
  expect_each(out, 256, [](int i) { return 255 - i % 128; });
}

SCENARIO(groups_of_threads) {
  expect_of(
      2, 128,
      [] __device__(int i) {
        return cg::inclusive_scan(cg::tiled_partition<8>(cg::this_thread_block()), 1);
      },
      [](int i) { return i % 8 + 1; });
  expect_of(
      2, 128,
      [] __device__(int i) {
        return cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), i, cg::greater<int>());
      },
      [](int i) { return i | 63; });
  expect_of(
      1, 64,
      [] __device__(int i) {
        auto warp = cg::tiled_partition<32>(cg::this_thread_block());
        return cg::reduce(cg::labeled_partition(warp, i % 3), 1.0f, cg::plus<float>());
      },
      [](int i) { return (i % 3 == (i < 32 ? 2 : 1)) ? 10 : 11; });
  expect_of(
      1, 64,
      [] __device__(int i) {
        return __syncthreads_count(i % 4 == 0) + 100 * __syncthreads_or(i == 63);
      },
      [](int) { return 116; });
  expect_of(
      1, 32,
      [] __device__(int i) {
        return i % 2 ? __shfl_xor_sync(~0u, i * i, 1) + 1
                     : __shfl_down_sync(0x55555555, 0, 0) + __shfl_xor_sync(~0u, -i, 1);
      },
      [](int i) { return i % 2 ? 2 - i : (i + 1) * (i + 1); });
  const int* in = indices(100);
  expect_of(
      1, 64,
      [in] __device__(int i) {
        __shared__ int tile[100];
        cg::memcpy_async(cg::this_thread_block(), tile, in, sizeof tile);
        cg::wait(cg::this_thread_block());
        return tile[99 - i];
      },
      [](int i) { return 99 - i; });
}

struct Shape {
  __device__ virtual int corners() const = 0;
  __device__ virtual ~Shape() {}
};

struct Polygon : Shape {
  int sides;
  __device__ explicit Polygon(int sides) : sides(sides) {}
  __device__ int corners() const override { return sides; }
};

struct Circle : Shape {
  __device__ int corners() const override { return 0; }
};

__device__ int primes[] = {2, 3, 5, 7};
__device__ int* from_the_second = primes + 1;
__managed__ int managed = 40;

SCENARIO(objects_and_variables) {
  managed += 2;
  expect_of(
      1, 32,
      [] __device__(int i) {
        Shape* shape = i % 2 ? static_cast<Shape*>(new Polygon(i)) : new Circle;
        int corners = shape->corners();
        delete shape;
        return corners + from_the_second[i % 3] + managed;
      },
      [](int i) { return i % 2 * i + 3 + i % 3 * 2 + 42; });
}

template <int M, int N, int K, class Factor, class Stored, class Sum, class A, class B>
__global__ void multiply(const Stored* a, const Stored* b, Sum* c) {
  wmma::fragment<wmma::matrix_a, M, N, K, Factor, A> left;
  wmma::fragment<wmma::matrix_b, M, N, K, Factor, B> right;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
  wmma::load_matrix_sync(left, a, 32);
  wmma::load_matrix_sync(right, b, 32);
  wmma::load_matrix_sync(sum, c, M, wmma::mem_col_major);
  wmma::mma_sync(sum, left, right, sum);
  __syncwarp();
  wmma::store_matrix_sync(c, sum, N, wmma::mem_row_major);
}

template <int M, int N, int K, class Factor, class Sum, class A, class B, class Stored = Factor>
void expect_product() {
  auto small = [](int i) { return float(scrambled(i) >> 29) - 4; };
  auto at = [&](bool by_rows, int row, int column) {
    return small(by_rows ? 32 * row + column : 32 * column + row);
  };
  Sum* c = made_of<Sum>(M * N, small);
  multiply<M, N, K, Factor, Stored, Sum, A, B>
      <<<1, 32>>>(made_of<Stored>(1024, small), made_of<Stored>(1024, small), c);
  expect_each(c, M * N, [&](int i) {
    float sum = small(i % N * M + i / N);
    for (int k = 0; k < K; ++k)
      sum += at(std::is_same_v<A, wmma::row_major>, i / N, k) *
             at(std::is_same_v<B, wmma::row_major>, k, i % N);
    return sum;
  });
}

SCENARIO(fragments_of_every_kind) {
  using Rows = wmma::row_major;
  using Columns = wmma::col_major;
  expect_product<16, 16, 16, half, float, Columns, Rows>();
  expect_product<32, 8, 16, half, half, Rows, Columns>();
  expect_product<8, 32, 16, half, float, Rows, Rows>();
  expect_product<8, 32, 16, nv_bfloat16, float, Columns, Columns>();
  expect_product<16, 16, 8, wmma::precision::tf32, float, Rows, Rows, float>();
  expect_product<32, 8, 16, signed char, int, Columns, Rows>();
  expect_product<8, 8, 4, double, double, Rows, Columns>();
}

__global__ void __launch_bounds__(128) bounded() {}

SCENARIO(what_the_runtime_refuses) {
  bounded<<<0, 32>>>();
  EXPECT(cudaGetLastError() == cudaErrorInvalidConfiguration);
  bounded<<<1, 256>>>();
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  bounded<<<1, 32, 65536>>>();
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  OK(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
  bounded<<<1, 32, 65536>>>();
  OK(cudaGetLastError());
  void* memory;
  EXPECT(cudaMalloc(&memory, size_t{1} << 50) == cudaErrorMemoryAllocation);
  EXPECT(cudaFree(&memory) == cudaErrorInvalidValue);
  EXPECT(cudaSetDevice(1) == cudaErrorInvalidDevice);
  cudaStream_t stream;
  cudaGraph_t graph;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT(cudaMalloc(&memory, 4) == cudaErrorStreamCaptureUnsupported);
  EXPECT(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
}

// The engine declares these structures itself, so here they meet the real headers.
SCENARIO(properties_and_attributes) {
  struct {
    cudaDeviceProp gpu;
    int after = 77;
  } asked;
  OK(cudaGetDeviceProperties(&asked.gpu, 0));
  const cudaDeviceProp& gpu = asked.gpu;
  EXPECT(asked.after == 77 && gpu.major == 8 && gpu.warpSize == 32 && gpu.maxGridSize[2] == 65535);
  char place[13];
  unsigned domain, bus;
  OK(cudaDeviceGetPCIBusId(place, sizeof place, 0));
  EXPECT(std::sscanf(place, "%x:%x", &domain, &bus) == 2 && int(bus) == gpu.pciBusID);
  const std::pair<cudaDeviceAttr, size_t> pairs[] = {
      {cudaDevAttrMultiProcessorCount, gpu.multiProcessorCount},
      {cudaDevAttrL2CacheSize, gpu.l2CacheSize},
      {cudaDevAttrMaxThreadsPerMultiProcessor, gpu.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu.sharedMemPerBlockOptin},
      {cudaDevAttrCooperativeLaunch, gpu.cooperativeLaunch},
      {cudaDevAttrMaxBlocksPerMultiprocessor, gpu.maxBlocksPerMultiProcessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, gpu.reservedSharedMemPerBlock},
      {cudaDevAttrMemoryPoolsSupported, gpu.memoryPoolsSupported},
  };
  for (auto [attribute, property] : pairs) {
    int value;
    OK(cudaDeviceGetAttribute(&value, attribute, 0));
    EXPECT(value > 0 && size_t(value) == property);
  }
  struct {
    cudaFuncAttributes kernel;
    int after = 77;
  } told;
  int blocks;
  OK(cudaFuncGetAttributes(&told.kernel, bounded));
  EXPECT(told.after == 77 && told.kernel.maxThreadsPerBlock == 128 &&
         told.kernel.ptxVersion / 10 == 8);
  EXPECT(told.kernel.maxDynamicSharedSizeBytes == 49152);
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 128, 0));
  EXPECT(blocks == gpu.maxThreadsPerMultiProcessor / 128);
}

__global__ void add(int* data, int by) { data[threadIdx.x] += by; }

SCENARIO(memory_of_every_kind) {
  int host[3][5], back[3][5] = {}, *rows, *scratch;
  for (int i = 0; i < 15; ++i) host[i / 5][i % 5] = i;
  size_t pitch;
  OK(cudaMallocPitch(&rows, &pitch, 20, 3));
  OK(cudaMemcpy2D(rows, pitch, host, 20, 20, 3, cudaMemcpyDefault));
  cudaLaunchConfig_t launch = {1, 5};
  OK(cudaLaunchKernelEx(&launch, add, rows + pitch / 4, 100));
  OK(cudaMemcpy2D(back, 20, rows, pitch, 20, 3, cudaMemcpyDefault));
  EXPECT(back[0][4] == 4 && back[1][0] == 105 && back[2][4] == 14);

  cudaStream_t stream = cudaStreamPerThread;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaHostRegister(host[1], 20, 0));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaMallocAsync(&scratch, 20, stream));
  OK(cudaMemcpyAsync(scratch, host[1], 20, cudaMemcpyDefault, stream));
  add<<<1, 5, 0, stream>>>(scratch, 10);
  OK(cudaMemcpyAsync(host[1], scratch, 20, cudaMemcpyDefault, stream));
  add<<<1, 5, 0, stream>>>(host[1], 1);
  OK(cudaFreeAsync(scratch, stream));
  OK(cudaLaunchHostFunc(stream, [](void* first) { ++*static_cast<int*>(first); }, host));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(host[0][0] == 2 && host[1][4] == 31 && host[2][0] == 10);
}

SCENARIO(a_graph_made_by_hand) {
  int *data = fresh(4), host[4] = {}, by = 1;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaGraphNode_t kernel, copy;
  void* arguments[] = {&data, &by};
  const cudaKernelNodeParams launch = {reinterpret_cast<void*>(add), 1, 4, 0, arguments};
  cudaMemcpy3DParms back = {};
  back.srcPtr = {data, 16, 16, 1}, back.dstPtr = {host, 16, 16, 1};
  back.extent = {16, 1, 1}, back.kind = cudaMemcpyDeviceToHost;
  OK(cudaMemset3DAsync(back.srcPtr, 0, back.extent));
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  OK(cudaGraphAddMemcpyNode(&copy, graph, nullptr, 0, &back));
  OK(cudaGraphAddDependencies(graph, &kernel, &copy, nullptr, 1));  // or the two would race
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphLaunch(executable, nullptr));
  by = 10;
  EXPECT(cudaGraphExecKernelNodeSetParams(executable, copy, &launch) == cudaErrorInvalidValue);
  OK(cudaGraphExecKernelNodeSetParams(executable, kernel, &launch));
  OK(cudaGraphLaunch(executable, nullptr));
  OK(cudaDeviceSynchronize());
  EXPECT(host[0] == 11 && host[3] == 11);
}

__global__ void say() {
  if (threadIdx.x == 1 && blockIdx.x % 500 == 0)
    printf("%d:%5.1f|%-3s|%hhx|%lu%%\n", blockIdx.x, 2.5, "ab", 0x1FF, 1ul << 40);
}

SCENARIO(printing) {
  say<<<2000, 256>>>();
  OK(cudaDeviceSynchronize());
}
