// The launch of upstream's repack, which upstream has only inside its torch wrapper.
#include "vllm_marlin/repack_rules.h"

#include "libtorch_stable/quantization/marlin/gptq_marlin_repack.cu"

using namespace kbuild::units;

namespace {

// The most that a block stages: one tile's permutation, and a word for each of a tile's values in
// every stage. It is below the 48 KiB that need no permission.
constexpr int kSharedBytes =
    sizeof(uint32_t) * marlin::tile_k_size * (1 + marlin::repack_stages * marlin::tile_n_size);

template <int kBits>
auto repack_kernel(bool has_perm) {
  return has_perm ? marlin::gptq_marlin_repack_kernel<marlin::repack_threads, kBits, true, false>
                  : marlin::gptq_marlin_repack_kernel<marlin::repack_threads, kBits, false, false>;
}

}  // namespace

int ferrum_vllm_gptq_marlin_repack(const void* qweight_in, const void* perm_in, void* qweight_out,
                                   int size_k, int size_n, int num_bits, int has_perm, int dev,
                                   cudaStream_t stream) {
  return run_export(__func__, repack_status, [&] {
    require_weight_size(size_k, marlin::tile_k_size, size_n, marlin::tile_n_size);
    if (num_bits != 4 && num_bits != 8) {
      fail({Fault::kBadArgument, FERRUM_REPACK_BAD_BITS}, "num_bits is ", num_bits,
           "; it must be 4 or 8");
    }
    require_pointer("qweight_in", qweight_in);
    require_pointer("qweight_out", qweight_out);
    if (has_perm) require_pointer("perm_in", perm_in);

    const DeviceGuard guard(dev);
    launch(num_bits == 4 ? repack_kernel<4>(has_perm) : repack_kernel<8>(has_perm),
           {dim3(multiprocessor_count(dev)), marlin::repack_threads, kSharedBytes, stream},
           static_cast<const uint32_t*>(qweight_in), static_cast<const uint32_t*>(perm_in),
           static_cast<uint32_t*>(qweight_out), size_k, size_n);
  });
}
