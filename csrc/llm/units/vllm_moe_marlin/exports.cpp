// The three exports of the experts' product.
#include <kbuild/vllm_moe_marlin.h>

#include "common/marlin_rules.h"
#include "vllm_moe_marlin/product.h"
#include "vllm_moe_marlin/profile_log.h"

namespace kbuild::units {
namespace {

const ExpertFormat kSymmetricInt4{"f16", "u4b8", {kOneGroup, 32, 64, 128}};
const ExpertFormat kInt4WithZeros{"f16", "u4", {kOneGroup, 32, 64, 128}, /*zero_points=*/true};
const ExpertFormat kFp8{"f16", "fp8", {kOneGroup, 128}};
const ExpertFormat kMxfp4{"bf16", "mxfp4", {32}, /*zero_points=*/false, /*bias=*/true};

void multiply(const ExpertFormat& format, const ExpertProduct& product) {
  if (product.m == 0) return;
  require_expert_sizes(product);
  multiply_by_experts(format, product);
  log_launch(product);
}

}  // namespace
}  // namespace kbuild::units

using namespace kbuild::units;

// An export's parameters as an ExpertProduct. is_ep is left out: the kernels skip a block of
// expert -1 with or without it.
// clang-format off
#define PRODUCT(bias, zeros)                                                                      \
  {A, B, C, C_tmp, bias, b_scales, zeros, workspace, sorted_token_ids, expert_ids,                \
   num_tokens_past_padded, topk_weights, moe_block_size, top_k, mul_topk_weights, prob_m, prob_n, \
   prob_k, group_size, dev, stream, use_atomic_add, use_fp32_reduce}
// clang-format on

int ferrum_vllm_marlin_moe_f16(const void* A, const void* B, void* C, void* C_tmp,
                               const void* b_scales, const void* b_zeros, void* workspace,
                               const int* sorted_token_ids, const int* expert_ids,
                               const int* num_tokens_past_padded, const float* topk_weights,
                               int moe_block_size, int top_k, int mul_topk_weights, int /*is_ep*/,
                               int prob_m, int prob_n, int prob_k, int group_size, int has_zp,
                               int dev, cudaStream_t stream, int use_atomic_add,
                               int use_fp32_reduce) {
  return run_export(__func__, expert_status_of, [&] {
    multiply(has_zp ? kInt4WithZeros : kSymmetricInt4, PRODUCT(nullptr, b_zeros));
  });
}

int ferrum_vllm_marlin_moe_fp8_f16(const void* A, const void* B, void* C, void* C_tmp,
                                   const void* b_scales, const void* b_zeros, void* workspace,
                                   const int* sorted_token_ids, const int* expert_ids,
                                   const int* num_tokens_past_padded, const float* topk_weights,
                                   int moe_block_size, int top_k, int mul_topk_weights,
                                   int /*is_ep*/, int prob_m, int prob_n, int prob_k,
                                   int group_size, int has_zp, int dev, cudaStream_t stream,
                                   int use_atomic_add, int use_fp32_reduce) {
  return run_export(__func__, expert_status_of, [&] {
    require(!has_zp, "has_zp is set, but FP8 weights have no zero points");
    multiply(kFp8, PRODUCT(nullptr, b_zeros));
  });
}

int ferrum_vllm_marlin_moe_mxfp4_bf16(const void* A, const void* B, void* C, void* C_tmp,
                                      const void* b_bias, const void* b_scales, void* workspace,
                                      const int* sorted_token_ids, const int* expert_ids,
                                      const int* num_tokens_past_padded, const float* topk_weights,
                                      int moe_block_size, int top_k, int mul_topk_weights,
                                      int /*is_ep*/, int prob_m, int prob_n, int prob_k,
                                      int group_size, int dev, cudaStream_t stream,
                                      int use_atomic_add, int use_fp32_reduce) {
  return run_export(__func__, expert_status_of,
                    [&] { multiply(kMxfp4, PRODUCT(b_bias, nullptr)); });
}
