// Stands in for torch's header, as Half.h does.
#pragma once

#include <cuda_bf16.h>

namespace torch::headeronly {
using BFloat16 = __nv_bfloat16;
}

namespace c10 {
struct BFloat16;
}
