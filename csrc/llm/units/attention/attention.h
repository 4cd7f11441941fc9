// Paged attention as both attention units do it. They differ in their exports and their variants.
#pragma once

#include <kbuild/vllm_paged_attention_ext.h>

#include "common/device.h"

namespace kbuild::units {

inline constexpr int kBlockTokens = 16;
inline constexpr int kPartitionTokens = 512;
inline constexpr int kAttentionThreads = 128;

inline bool has(const FerrumAttentionLaunch& call, FerrumAttentionFlag flag) {
  return (call.flags & flag) != 0;
}

// How one kernel of a call is launched.
struct AttentionPass {
  Grid grid;
  int static_bytes;
};

struct AttentionKernels {
  // v1's only kernel, or v2's first.
  void (*attend)(const FerrumAttentionLaunch& call, const AttentionPass& pass);
  // v2's second, which joins the partitions.
  void (*reduce)(const FerrumAttentionLaunch& call, const AttentionPass& pass, int partitions);
};

// What a block may have without asking.
inline constexpr int kPlainSharedBytes = 48 * 1024;

// Checks the call, and launches it on the current device.
void paged_attention(const FerrumAttentionLaunch& call);

}  // namespace kbuild::units
