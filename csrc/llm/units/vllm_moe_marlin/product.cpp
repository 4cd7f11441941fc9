#include "vllm_moe_marlin/product.h"

#include "common/marlin_rules.h"

namespace kbuild::units {
namespace {

void require_pointers(const ExpertFormat& format, const ExpertProduct& product) {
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
  require_pointer_iff(format.zero_points, "b_zeros", product.b_zeros,
                      "int4 weights with zero points");
  require_pointer_iff(format.global_scales, "global_scales", product.global_scales, "NVFP4");
}

}  // namespace

int expert_status_of(Cause cause) {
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

void require_expert_sizes(const ExpertProduct& product) {
  require_marlin_shape(product.m, product.n, product.k);
  require_range("top_k", product.top_k, 1);
  require_one_of("moe_block_size", product.block_size, {8, 16, 32, 48, 64});
  require_int32_product("prob_n * prob_k", {product.n, product.k});
  // Upstream's estimate of the work: four for each pair and tile of 64 columns.
  require_int32_product("prob_m * top_k * prob_n", {product.m, product.top_k, product.n / 16});
}

void multiply_by_experts(const ExpertFormat& format, ExpertProduct product) {
  product.group_size = resolve_group(product.group_size, product.k, format.groups);
  require_pointers(format, product);
  const auto& kernels = require_variant<MarlinKernels>(
      marlin_variant_name(format.activation, format.weight, product.group_size));

  const DeviceGuard guard(product.device);
  launch_experts(product, kernels);
}

}  // namespace kbuild::units
