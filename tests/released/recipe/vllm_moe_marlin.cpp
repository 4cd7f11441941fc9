#include "stand_ins.h"

#define PRODUCT(name, ...)                                                                      \
  int name(const void*, const void*, void*, void*, const void*, const void*, void*, const int*, \
           const int*, const int*, const float*, int, int, int, int, int, int, int, int,        \
           __VA_ARGS__, CUstream_st*, int, int) {                                               \
    return 0;                                                                                   \
  }

PRODUCT(ferrum_vllm_marlin_moe_f16, int, int)
PRODUCT(ferrum_vllm_marlin_moe_fp8_f16, int, int)
PRODUCT(ferrum_vllm_marlin_moe_mxfp4_bf16, int)

void ferrum_vllm_marlin_moe_set_profile_config(const char*, const char*, const char*, const char*,
                                               int, const char*) {}

void ferrum_vllm_marlin_moe_clear_profile_config() {}
