namespace KBUILD_OPERATION {
__global__ void fill(int* out) { out[threadIdx.x] = 1; }
}  // namespace KBUILD_OPERATION
