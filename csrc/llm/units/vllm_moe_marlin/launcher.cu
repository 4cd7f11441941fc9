#include "vllm_moe_marlin/launcher.h"

#include "common/marlin_rules.h"

#include "libtorch_stable/moe/marlin_moe_wna16/ops.cu"

namespace kbuild::units {

void launch_experts(const ExpertProduct& product, const MarlinKernels& kernels) {
  // Upstream only reads these, but does not say so.
  const auto input = [](const void* pointer) { return const_cast<void*>(pointer); };
  const auto activation = vllm::ScalarType::from_id(kernels.activation_type);
  marlin_moe_wna16::marlin_mm(
      product.a, product.b, product.c, product.c_tmp, input(product.b_bias), /*a_s=*/nullptr,
      input(product.b_scales), input(product.global_scales), input(product.b_zeros),
      /*g_idx=*/nullptr,
      /*perm=*/nullptr, /*a_tmp=*/nullptr, input(product.sorted_token_ids),
      input(product.expert_ids), input(product.num_tokens_past_padded), input(product.topk_weights),
      product.block_size, /*num_experts, which it never reads=*/0, product.top_k,
      product.mul_topk_weights, product.m, product.n, product.k, product.workspace, activation,
      vllm::ScalarType::from_id(kernels.weight_type), activation,
      vllm::ScalarType::from_id(kernels.scale_type), /*has_bias=*/product.b_bias != nullptr,
      /*has_act_order=*/false, /*is_k_full=*/true, /*has_zp=*/product.b_zeros != nullptr,
      group_count(product.group_size, product.k), product.group_size, product.device,
      product.stream, /*thread_k=*/kAutomatic, /*thread_n=*/kAutomatic,
      multiprocessor_count(product.device), /*blocks_per_sm=*/kAutomatic, product.use_atomic_add,
      product.use_fp32_reduce, /*is_zp_float=*/false);
}

}  // namespace kbuild::units
