// The three exports of the experts' product.
#include <kbuild/vllm_moe_marlin.h>

#include "common/marlin_rules.h"
#include "vllm_moe_marlin/launcher.h"
#include "vllm_moe_marlin/profile_log.h"

namespace kbuild::units {
namespace {

struct Format {
  const char* activation;
  const char* weight;
  std::initializer_list<int> groups;
  bool zero_points = false;
  bool bias = false;
};

const Format kSymmetricInt4{"f16", "u4b8", {kOneGroup, 32, 64, 128}};
const Format kInt4WithZeros{"f16", "u4", {kOneGroup, 32, 64, 128}, /*zero_points=*/true};
const Format kFp8{"f16", "fp8", {kOneGroup, 128}};
const Format kMxfp4{"bf16", "mxfp4", {32}, /*zero_points=*/false, /*bias=*/true};

int status_of(Cause cause) {
  const auto at = [&](FerrumMoeStage stage) { return stage << 16 | cause.code; };
  switch (cause.fault) {
    case Fault::kDevice:
      return at(FERRUM_MOE_STAGE_MULTIPROCESSOR_COUNT);
    case Fault::kSharedMemoryQuery:
      return at(FERRUM_MOE_STAGE_SHARED_MEMORY);
    case Fault::kFunctionQuery:
      return at(FERRUM_MOE_STAGE_BLOCKS_PER_MULTIPROCESSOR);
    case Fault::kFunctionAttribute:
      return at(FERRUM_MOE_STAGE_FUNCTION_ATTRIBUTE);
    case Fault::kLaunch:
      return at(FERRUM_MOE_STAGE_LAUNCH);
    default:
      return FERRUM_MOE_BAD_ARGUMENT;
  }
}

void require_sizes(const ExpertProduct& product) {
  require_marlin_shape(product.m, product.n, product.k);
  require_range("top_k", product.top_k, 1);
  require_one_of("moe_block_size", product.block_size, {8, 16, 32, 48, 64});
  require_int32_product("prob_n * prob_k", {product.n, product.k});
  // Upstream's estimate of the work: four for each pair and tile of 64 columns.
  require_int32_product("prob_m * top_k * prob_n", {product.m, product.top_k, product.n / 16});
}

void require_pointers(const Format& format, const ExpertProduct& product) {
  require_pointer("A", product.a);
  require_pointer("B", product.b);
  require_pointer("C", product.c);
  require_pointer("b_scales", product.b_scales);
  require_pointer("workspace", product.workspace);
  require_pointer("sorted_token_ids", product.sorted_token_ids);
  require_pointer("expert_ids", product.expert_ids);
  require_pointer("num_tokens_past_padded", product.num_tokens_past_padded);
  if (product.mul_topk_weights) require_pointer("topk_weights", product.topk_weights);
  if (product.use_fp32_reduce && !product.use_atomic_add) require_pointer("C_tmp", product.c_tmp);
  if (format.bias) require_pointer("b_bias", product.b_bias);
  require_pointer_iff(format.zero_points, "b_zeros", product.b_zeros, "int4 weights with has_zp");
}

void multiply(const Format& format, ExpertProduct product) {
  if (product.m == 0) return;
  require_sizes(product);
  product.group_size = resolve_group(product.group_size, product.k, format.groups);
  require_pointers(format, product);
  const auto& kernels = require_variant<MarlinKernels>(
      marlin_variant_name(format.activation, format.weight, product.group_size));

  const DeviceGuard guard(product.device);
  launch_experts(product, kernels);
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
  return run_export(__func__, status_of, [&] {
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
  return run_export(__func__, status_of, [&] {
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
  return run_export(__func__, status_of, [&] { multiply(kMxfp4, PRODUCT(b_bias, nullptr)); });
}
