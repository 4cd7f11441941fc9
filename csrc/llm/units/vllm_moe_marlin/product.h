// The experts' product, checked. vllm_moe_marlin_ext is made of it too.
#pragma once

#include <initializer_list>

#include "common/failure.h"
#include "vllm_moe_marlin/launcher.h"

namespace kbuild::units {

// The types as the names of variants spell them.
struct ExpertFormat {
  const char* activation;
  const char* weight;
  std::initializer_list<int> groups;
  bool zero_points = false;
  bool bias = false;
  bool global_scales = false;
};

int expert_status_of(Cause cause);

void require_expert_sizes(const ExpertProduct& product);

// For a product with rows, whose sizes have been checked.
void multiply_by_experts(const ExpertFormat& format, ExpertProduct product);

}  // namespace kbuild::units
