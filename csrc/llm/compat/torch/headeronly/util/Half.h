// Stands in for torch's header. Upstream's kernels are given CUDA's own type.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

namespace torch::headeronly {
using Half = __half;
}

namespace c10 {
struct Half;  // upstream specialises templates for both this and CUDA's
}
