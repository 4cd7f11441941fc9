// The smallest unit that shows what the tests' device does with a launch.

__global__ void scale_kernel(float* values, float factor, int count) {
  __shared__ float staged[64];
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) staged[threadIdx.x] = values[index];
  __syncthreads();
  if (index < count) values[index] = staged[threadIdx.x ^ 1] * factor;
}

extern "C" int swap_and_scale(float* values, float factor, int count, int shared,
                              cudaStream_t stream) {
  scale_kernel<<<(count + 63) / 64, 64, shared, stream>>>(values, factor, count);
  return cudaGetLastError();
}

extern "C" int raise_shared_limit(int bytes) {
  cudaFuncSetAttribute(scale_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  return cudaGetLastError();
}
