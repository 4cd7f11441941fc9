// What this unit adds to upstream's softmax. The recipe's edits make the kernels call it.
#pragma once

#include <cmath>

#include "attention/passes.h"

namespace kbuild::units {

// A sequence without the blocks that lie wholly before its window. The kernels take this for the
// sequence, so their work and their partitions begin there. ALiBi sees distances alone.
struct Visible {
  int skipped_blocks;
  int first_token;  // of the window, within the first block that is left
  int length;
};

struct Softmax {
  int window;          // in tokens, the query's own included; 0: none
  float cap;           // 0: none
  const float* sinks;  // a logit for each head, or null
  const float* alibi_slopes;

#ifdef __CUDACC__
  __device__ Visible visible(int length) const {
    const int hidden = window > 0 ? max(length - window, 0) : 0;
    const int blocks = hidden / kBlockTokens;
    return {blocks, hidden % kBlockTokens, length - blocks * kBlockTokens};
  }

  __device__ float capped(float logit) const { return cap > 0 ? cap * tanhf(logit / cap) : logit; }

  // What the sink adds to a sum of exp(logit - max_logit). If that overflows, the output is 0.
  __device__ float sink_term(int head, float max_logit) const {
    return sinks ? expf(sinks[head] - max_logit) : 0;
  }
#endif
};

using SoftmaxKernels = void (*)(const FerrumAttentionLaunch& call, const Softmax& softmax,
                                const AttentionPasses& passes);

}  // namespace kbuild::units
