#include "attention/attention.h"

#include "attention/passes.h"
#include "common/arguments.h"

namespace kbuild::units {

void paged_attention(const FerrumAttentionLaunch& call) {
  const std::string variant = variant_name(call);
  if (call.num_seqs == 0) return;
  const auto& kernels = require_variant<AttentionKernels>(variant);
  require_attention_sizes(call);
  const AttentionPasses passes = checked_passes(call, call.max_seq_len);
  kernels.attend(call, passes.attend);
  if (passes.reduce) kernels.reduce(call, *passes.reduce, passes.partitions);
}

}  // namespace kbuild::units
