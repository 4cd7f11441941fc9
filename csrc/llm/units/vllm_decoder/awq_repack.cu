// From AWQ's words to Marlin's tiles.
#include "common/declared.h"
#include "libtorch_stable/quantization/marlin/awq_marlin_repack.cu"

using namespace kbuild::units;

int ferrum_awq_repack(const int* qweight, int* out, int k, int n, cudaStream_t stream) {
  constexpr int kBits = 4;
  constexpr int kTileBytes = marlin::tile_k_size * marlin::tile_n_size * kBits / 8;
  return run_call(__func__, [&] {
    if (k == 0 || n == 0) return;
    require_int32_product("qweight", {k, n / 8});
    launch(marlin::awq_marlin_repack_kernel<marlin::repack_threads, kBits, /*is_a_8bit=*/false>,
           {dim3(multiprocessor_count(current_device())), marlin::repack_threads,
            marlin::repack_stages * kTileBytes, stream},
           reinterpret_cast<const uint32_t*>(qweight), reinterpret_cast<uint32_t*>(out), k, n);
  });
}
