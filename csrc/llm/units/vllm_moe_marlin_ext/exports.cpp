// The experts' product in the formats that vllm_moe_marlin has no export for.
#include <kbuild/vllm_moe_marlin_ext.h>

#include "common/marlin_rules.h"
#include "vllm_moe_marlin/product.h"
#include "vllm_moe_marlin/scratch.h"

namespace kbuild::units {
namespace {

const std::initializer_list<int> kIntegerGroups{kOneGroup, 32, 64, 128};
const std::initializer_list<int> kFp8Groups{kOneGroup, 128};
const std::initializer_list<int> kNvfp4Groups{16};

// The kernels count the weights' pieces of 16 bytes in an int.
constexpr std::int64_t kMaxWeightBytes = (std::int64_t{16} << 31) - 1;

ExpertFormat format_of(int a_type, int b_type, int scale_type, bool has_bias) {
  require_one_of("a_type", a_type, {FERRUM_MOE_F16, FERRUM_MOE_BF16});
  require_one_of("b_type", b_type,
                 {FERRUM_TYPE_U4, FERRUM_TYPE_U4B8, FERRUM_TYPE_U8B128, FERRUM_TYPE_FE2M1F,
                  FERRUM_TYPE_FE4M3FN});
  const bool is_nvfp4 = b_type == FERRUM_TYPE_FE2M1F, is_fp8 = b_type == FERRUM_TYPE_FE4M3FN;
  require_one_of("scale_type", scale_type, {is_nvfp4 ? FERRUM_MOE_BYTES : a_type});
  return {a_type == FERRUM_MOE_F16 ? "f16" : "bf16",
          type_name("b_type", b_type),
          is_nvfp4 ? kNvfp4Groups : (is_fp8 ? kFp8Groups : kIntegerGroups),
          /*zero_points=*/b_type == FERRUM_TYPE_U4,
          has_bias,
          /*global_scales=*/is_nvfp4};
}

void require_weights(const ExpertProduct& product, int b_type, int experts) {
  require_range("num_experts", experts, 1);
  const int bits = b_type == FERRUM_TYPE_U8B128 || b_type == FERRUM_TYPE_FE4M3FN ? 8 : 4;
  const std::int64_t bytes_each = std::int64_t{product.n} * product.k * bits / 8;
  require_range("the size of B in bytes", experts * bytes_each, 1, kMaxWeightBytes);
  // Upstream folds the global scale into the router's weight, which the bias meets too.
  require(!(b_type == FERRUM_TYPE_FE2M1F && product.b_bias && product.topk_weights),
          "NVFP4 takes b_bias or topk_weights, not both; apply the weights when summing");
}

void require_buffers(const ExpertProduct& product, int slots, std::int64_t locks,
                     std::int64_t floats) {
  require_range("num_slots", slots, std::int64_t{product.m} * product.top_k);
  const int multiprocessors = multiprocessor_count(product.device);
  require_range("workspace_size", locks, expert_locks(multiprocessors), INT64_MAX);
  if (!product.use_fp32_reduce || product.use_atomic_add) return;
  require_range("C_tmp_size", floats,
                expert_partial_sums(product.n, slots, product.block_size, multiprocessors),
                INT64_MAX);
}

}  // namespace
}  // namespace kbuild::units

using namespace kbuild::units;

int ferrum_vllm_marlin_moe_ext(
    int a_type, int32_t b_type, int scale_type, int32_t group_size, const void* A, const int32_t* B,
    void* C, const void* b_scales, const float* global_scales, const int32_t* b_zeros,
    const void* b_bias, const int32_t* sorted_token_ids, const int32_t* expert_ids,
    const int32_t* num_tokens_past_padded, const float* topk_weights, int32_t moe_block_size,
    int32_t* workspace, float* C_tmp, int32_t prob_m, int32_t prob_n, int32_t prob_k, int32_t top_k,
    int32_t num_experts, int32_t num_slots, int64_t workspace_size, int64_t C_tmp_size,
    bool use_atomic_add, bool use_fp32_reduce, int dev, cudaStream_t stream) {
  return run_export(__func__, expert_status_of, [&] {
    const ExpertFormat format = format_of(a_type, b_type, scale_type, b_bias != nullptr);
    if (prob_m == 0) return;
    // clang-format off
    const ExpertProduct product{
        A, B, C, C_tmp, b_bias, b_scales, b_zeros, workspace, sorted_token_ids, expert_ids,
        num_tokens_past_padded, topk_weights, moe_block_size, top_k, topk_weights != nullptr,
        prob_m, prob_n, prob_k, group_size, dev, stream, use_atomic_add, use_fp32_reduce,
        global_scales};
    // clang-format on
    require_expert_sizes(product);
    require_weights(product, b_type, num_experts);
    const DeviceGuard guard(dev);
    require_buffers(product, num_slots, workspace_size, C_tmp_size);
    multiply_by_experts(format, product);
  });
}
