#include "base/settings.h"
#include "vector/unit.h"

namespace kbuild::gpu {

// clang-format off
namespace baseline { extern const VectorUnit unit; }
namespace avx2 { extern const VectorUnit unit; }
namespace avx512 { extern const VectorUnit unit; }
// clang-format on

const VectorUnit& widest_vector_unit() {
#ifdef __x86_64__
  const std::string& widest = settings().vectors;
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (has_avx512 && (widest.empty() || widest == "avx512")) return avx512::unit;
  if (has_avx2 && widest != "baseline" && widest != "none") return avx2::unit;
#endif
  return baseline::unit;
}

}  // namespace kbuild::gpu
