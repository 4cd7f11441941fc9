#include "stand_ins.h"

// Each writes its head size to out, which here is host memory.
#define ATTENTION(name, head_size, ...)                                                            \
  void name(void* out, __VA_ARGS__, const int*, int, int, int, int, int, int, int, CUstream_st*) { \
    *static_cast<int*>(out) = head_size;                                                           \
  }
#define PARTITIONS float*, float*, void*
#define BY_TABLE const void*, const void*, const void*, int, float, const int*
#define BY_ADDRESS const void*, int, float, const uint64_t*

ATTENTION(ferrum_vllm_paged_attention_v1_f16_h128_b16, 128, BY_TABLE)
ATTENTION(ferrum_vllm_paged_attention_v1_f16_h256_b16, 256, BY_TABLE)
ATTENTION(ferrum_vllm_paged_attention_v2_f16_h128_b16, 128, PARTITIONS, BY_TABLE)
ATTENTION(ferrum_vllm_paged_attention_v2_f16_h256_b16, 256, PARTITIONS, BY_TABLE)
ATTENTION(ferrum_vnext_vllm_paged_attention_v1_f16_h128_b16_addressed, 128, BY_ADDRESS)
ATTENTION(ferrum_vnext_vllm_paged_attention_v1_f16_h256_b16_addressed, 256, BY_ADDRESS)
ATTENTION(ferrum_vnext_vllm_paged_attention_v2_f16_h128_b16_addressed, 128, PARTITIONS, BY_ADDRESS)
ATTENTION(ferrum_vnext_vllm_paged_attention_v2_f16_h256_b16_addressed, 256, PARTITIONS, BY_ADDRESS)
