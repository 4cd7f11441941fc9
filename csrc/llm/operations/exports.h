// The exports of the built-in units, each with the type that its public header gives it.
#pragma once

#include "export.h"

#include <kbuild/marlin.h>
#include <kbuild/vllm_attention.h>
#include <kbuild/vllm_marlin.h>
#include <kbuild/vllm_moe_marlin.h>
#include <kbuild/vllm_moe_marlin_ext.h>
#include <kbuild/vllm_paged_attention_ext.h>
#include <kbuild/vllm_paged_attention_v2.h>

#define KBUILD_EACH_EXPORT(X)                                                             \
  X(marlin, marlin_cuda)                                                                  \
  X(marlin, marlin_cuda_moe)                                                              \
  X(vllm_marlin, ferrum_marlin_mm)                                                        \
  X(vllm_marlin, ferrum_marlin_mm_f16_u4b8)                                               \
  X(vllm_marlin, ferrum_vllm_gptq_marlin_repack)                                          \
  X(vllm_marlin, ferrum_block_fp8_group128_repack)                                        \
  X(vllm_marlin, ferrum_block_fp8_group128_scales)                                        \
  X(vllm_moe_marlin, ferrum_vllm_marlin_moe_f16)                                          \
  X(vllm_moe_marlin, ferrum_vllm_marlin_moe_fp8_f16)                                      \
  X(vllm_moe_marlin, ferrum_vllm_marlin_moe_mxfp4_bf16)                                   \
  X(vllm_moe_marlin, ferrum_vllm_marlin_moe_set_profile_config)                           \
  X(vllm_moe_marlin, ferrum_vllm_marlin_moe_clear_profile_config)                         \
  X(vllm_moe_marlin_ext, ferrum_vllm_marlin_moe_ext)                                      \
  X(vllm_paged_attention_v2, ferrum_vllm_paged_attention_v1_f16_h128_b16)                 \
  X(vllm_paged_attention_v2, ferrum_vllm_paged_attention_v1_f16_h256_b16)                 \
  X(vllm_paged_attention_v2, ferrum_vllm_paged_attention_v2_f16_h128_b16)                 \
  X(vllm_paged_attention_v2, ferrum_vllm_paged_attention_v2_f16_h256_b16)                 \
  X(vllm_paged_attention_v2, ferrum_vnext_vllm_paged_attention_v1_f16_h128_b16_addressed) \
  X(vllm_paged_attention_v2, ferrum_vnext_vllm_paged_attention_v1_f16_h256_b16_addressed) \
  X(vllm_paged_attention_v2, ferrum_vnext_vllm_paged_attention_v2_f16_h128_b16_addressed) \
  X(vllm_paged_attention_v2, ferrum_vnext_vllm_paged_attention_v2_f16_h256_b16_addressed) \
  X(vllm_paged_attention_ext, ferrum_vllm_paged_attention_ext)                            \
  X(vllm_attention, ferrum_vllm_attention)                                                \
  X(vllm_attention, ferrum_vllm_attention_fp8)

namespace kbuild {

struct Exports {
#define KBUILD_DECLARE(unit, name) \
  Export<decltype(::name)> name{#unit, "ferrum.cuda." #unit, #name};
  KBUILD_EACH_EXPORT(KBUILD_DECLARE)
#undef KBUILD_DECLARE

  template <typename Visitor>
  void for_each(Visitor visit) {
#define KBUILD_VISIT(unit, name) visit(name);
    KBUILD_EACH_EXPORT(KBUILD_VISIT)
#undef KBUILD_VISIT
  }
};

}  // namespace kbuild
