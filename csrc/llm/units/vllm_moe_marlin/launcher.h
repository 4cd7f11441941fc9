#pragma once

#include <kbuild/vllm_moe_marlin.h>

#include "common/marlin_kernels.h"

namespace kbuild::units {

// In the order of the arguments that vllm_moe_marlin's three exports share.
struct ExpertProduct {
  const void* a;
  const void* b;
  void* c;
  void* c_tmp;
  const void* b_bias;
  const void* b_scales;
  const void* b_zeros;
  void* workspace;
  const int* sorted_token_ids;
  const int* expert_ids;
  const int* num_tokens_past_padded;
  const float* topk_weights;
  int block_size;
  int top_k;
  int mul_topk_weights;
  int m;
  int n;
  int k;
  int group_size;
  int device;
  CUstream_st* stream;
  int use_atomic_add;
  int use_fp32_reduce;
  const float* global_scales = nullptr;
};

// Hands a checked product, with its group size resolved, to upstream's launcher.
void launch_experts(const ExpertProduct& product, const MarlinKernels& kernels);

}  // namespace kbuild::units
