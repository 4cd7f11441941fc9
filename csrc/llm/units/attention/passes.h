// What every attention unit checks of a call, and the grids on which it then launches its kernels.
#pragma once

#include <optional>

#include "attention/attention.h"

namespace kbuild::units {

struct AttentionPasses {
  AttentionPass attend;
  std::optional<AttentionPass> reduce;
  int partitions;
};

// The variant that has the call's kernels.
std::string variant_name(const FerrumAttentionLaunch& call);

void require_attention_sizes(const FerrumAttentionLaunch& call);

// For a call whose sizes have passed. A kernel reads at most `span` tokens of a sequence:
// max_seq_len, or fewer under a window.
AttentionPasses checked_passes(const FerrumAttentionLaunch& call, int span);

}  // namespace kbuild::units
