// Prints the least CPU seconds that a kernel takes, those of the same arithmetic on the host, and
// the kernel's least wall time; or for `memory`, the process's peak growth and the bytes touched.
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <string>
#include <vector>

constexpr int kTile = 16, kSide = 384, kBlock = 256, kCount = 1 << 22, kRounds = 3;

__global__ void multiply(const float* a, const float* b, float* c, int n) {
  __shared__ float left[kTile][kTile], right[kTile][kTile];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * kTile + y,
      column = blockIdx.x * kTile + x;
  float sum = 0;
  for (int first = 0; first < n; first += kTile) {
    left[y][x] = a[row * n + first + x];
    right[y][x] = b[(first + y) * n + column];
    __syncthreads();
    for (int k = 0; k < kTile; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

__global__ void reduce(const float* in, float* out, int n) {
  __shared__ float sums[kBlock];
  int t = threadIdx.x, i = blockIdx.x * kBlock + t;
  sums[t] = i < n ? in[i] : 0;
  __syncthreads();
  for (int step = kBlock / 2; step; step /= 2) {
    if (t < step) sums[t] += sums[t + step];
    __syncthreads();
  }
  if (t == 0) atomicAdd(out, sums[0]);
}

// Each word is written, and read by two threads: all three of its stamps are needed.
__global__ void smooth(const float* in, float* out, int n) {
  int i = blockIdx.x * kBlock + threadIdx.x;
  out[i] = in[i] + in[(i + 1) % n];
}

double now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

template <class Work>
double least_time(clockid_t clock, Work work) {
  double least = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    const double start = now(clock);
    work();
    least = std::min(least, now(clock) - start);
  }
  return least;
}

float* on_device(const std::vector<float>& host) {
  float* device;
  cudaMalloc(&device, 4 * host.size());
  cudaMemcpy(device, host.data(), 4 * host.size(), cudaMemcpyHostToDevice);
  return device;
}

template <class Kernel, class Host>
int compare(Kernel kernel, Host host, const float* result, const std::vector<float>& expected) {
  const auto launch = [&] { kernel(), cudaDeviceSynchronize(); };
  const double device_time = least_time(CLOCK_PROCESS_CPUTIME_ID, launch);
  std::printf("%g %g ", device_time, least_time(CLOCK_PROCESS_CPUTIME_ID, host));
  std::printf("%g\n", least_time(CLOCK_MONOTONIC, launch));
  std::vector<float> actual(expected.size());
  cudaMemcpy(actual.data(), result, 4 * actual.size(), cudaMemcpyDeviceToHost);
  return actual != expected;
}

std::vector<float> small_integers(int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = i % 7 - 3;
  return values;
}

int time_product() {
  const std::vector<float> a = small_integers(kSide * kSide);
  std::vector<float> c(a.size());
  float *left = on_device(a), *right = on_device(a), *out = on_device(c);
  const auto host = [&] {  // in the order that suits the host's caches
    std::fill(c.begin(), c.end(), 0);
    for (int i = 0; i < kSide; ++i) {
      for (int k = 0; k < kSide; ++k) {
        const float factor = a[i * kSide + k];
        for (int j = 0; j < kSide; ++j) c[i * kSide + j] += factor * a[k * kSide + j];
      }
    }
  };
  const dim3 grid(kSide / kTile, kSide / kTile), block(kTile, kTile);
  return compare([&] { multiply<<<grid, block>>>(left, right, out, kSide); }, host, out, c);
}

int time_reduction() {
  const std::vector<float> values = small_integers(kCount);
  std::vector<float> total(1);
  float *in = on_device(values), *out = on_device(total);
  const auto host = [&] {
    float sum = 0;
    for (const float value : values) sum += value;
    total[0] = sum;
  };
  const auto kernel = [&] {
    cudaMemset(out, 0, 4), reduce<<<kCount / kBlock, kBlock>>>(in, out, kCount);
  };
  return compare(kernel, host, out, total);
}

double peak_bytes() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return 1024.0 * usage.ru_maxrss;
}

int weigh() {
  const double before = peak_bytes();
  float *a, *b;
  cudaMalloc(&a, 4 * kCount), cudaMalloc(&b, 4 * kCount);
  cudaMemset(a, 0, 4 * kCount);
  for (int round = 0; round < 3; ++round, std::swap(a, b))
    smooth<<<kCount / kBlock, kBlock>>>(a, b, kCount);
  const bool failed = cudaDeviceSynchronize();
  std::printf("%g %d\n", peak_bytes() - before, 8 * kCount);
  return failed;
}

int main(int, char** arguments) {
  const std::string what = arguments[1];
  return what == "product" ? time_product() : what == "reduction" ? time_reduction() : weigh();
}
