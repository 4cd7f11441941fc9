constexpr int kThreads = 256;

__global__ void saxpy_kernel(int n, float a, const float* x, float* y) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

// y = a * x + y
extern "C" int demo_saxpy(int n, float a, const float* x, float* y, cudaStream_t stream) {
  if (n == 0) return cudaSuccess;
  saxpy_kernel<<<(n - 1) / kThreads + 1, kThreads, 0, stream>>>(n, a, x, y);
  return cudaGetLastError();
}
