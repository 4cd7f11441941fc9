#include "vllm_marlin/launcher.h"

#include "common/device.h"

#include "libtorch_stable/quantization/marlin/marlin.cu"

namespace kbuild::units {

void launch_linear(const FerrumMarlinLaunch& product, const MarlinKernels& kernels) {
  const auto has = [&](FerrumMarlinFlag flag) { return (product.flags & flag) != 0; };
  // Upstream only reads these, but does not say so.
  const auto input = [](const void* pointer) { return const_cast<void*>(pointer); };
  const auto activation = vllm::ScalarType::from_id(kernels.activation_type);
  marlin::marlin_mm(
      product.a, product.b, product.c, product.c_tmp, input(product.b_bias),
      input(product.a_scales), input(product.b_scales), input(product.global_scale),
      input(product.zero_points), input(product.group_index), input(product.permutation),
      product.a_tmp, product.prob_m, product.prob_n, product.prob_k, product.lda, product.workspace,
      activation, vllm::ScalarType::from_id(kernels.weight_type), activation,
      vllm::ScalarType::from_id(kernels.scale_type), has(FERRUM_MARLIN_HAS_BIAS),
      has(FERRUM_MARLIN_HAS_ACT_ORDER), has(FERRUM_MARLIN_IS_K_FULL),
      has(FERRUM_MARLIN_HAS_ZERO_POINTS), product.num_groups, product.group_size, product.device,
      product.stream, product.thread_k_init, product.thread_n_init, product.sms,
      has(FERRUM_MARLIN_USE_ATOMIC_ADD), has(FERRUM_MARLIN_USE_FP32_REDUCE),
      /*is_zp_float=*/false);
}

}  // namespace kbuild::units
