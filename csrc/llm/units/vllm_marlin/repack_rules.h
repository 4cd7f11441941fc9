// What the three repacking exports share: their statuses, and the check of a weight's size.
#pragma once

#include <kbuild/vllm_marlin.h>

#include "common/marlin_rules.h"

namespace kbuild::units {

inline int repack_status(Cause cause) {
  if (cause.fault == Fault::kBadArgument) return cause.code ? cause.code : FERRUM_REPACK_CUDA_ERROR;
  return cause.code == cudaErrorNoKernelImageForDevice ? FERRUM_REPACK_NO_KERNEL
                                                       : FERRUM_REPACK_CUDA_ERROR;
}

inline void require_extent(FerrumRepackStatus status, const char* name, int extent, int multiple,
                           std::int64_t most) {
  if (extent < 1 || extent > most || extent % multiple != 0) {
    fail({Fault::kBadArgument, status}, name, " is ", extent,
         "; it must be a positive multiple of ", multiple, ", at most ", most);
  }
}

inline void require_weight_size(int size_k, int k_multiple, int size_n, int n_multiple) {
  require_extent(FERRUM_REPACK_BAD_K, "size_k", size_k, k_multiple, kMaxExtent);
  require_extent(FERRUM_REPACK_BAD_N, "size_n", size_n, n_multiple,
                 std::min<std::int64_t>(kMaxExtent, kMaxWeights / size_k));
}

}  // namespace kbuild::units
