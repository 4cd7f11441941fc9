// Computes y = 2x + y on the GPU, with the unit of ../saxpy.
#include <cuda_runtime_api.h>
#include <saxpy_calls.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace {

void check(int status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(static_cast<cudaError_t>(status)));
  std::exit(1);
}

float* to_device(const std::vector<float>& values) {
  void* device = nullptr;
  check(cudaMalloc(&device, values.size() * sizeof(float)));
  check(cudaMemcpy(device, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
  return static_cast<float*>(device);
}

}  // namespace

int main() {
  constexpr int n = 1000;
  std::vector<float> x(n), y(n, 1.0f);
  std::iota(x.begin(), x.end(), 0.0f);

  float *device_x = to_device(x), *device_y = to_device(y);
  check(demo_saxpy(n, 2.0f, device_x, device_y, /*stream=*/nullptr));
  check(cudaMemcpy(y.data(), device_y, n * sizeof(float), cudaMemcpyDeviceToHost));
  check(cudaFree(device_x));
  check(cudaFree(device_y));

  const double sum = std::accumulate(y.begin(), y.end(), 0.0);
  std::printf("y = %g, %g, ..., %g; sum %.0f\n", y[0], y[1], y[n - 1], sum);
}
