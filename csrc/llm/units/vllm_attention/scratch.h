// How far a kernel reads, and the scratch that its partitions need. The loader sizes it by this
// too.
#pragma once

#include <cstdint>

namespace kbuild::units {

// A window may begin at the last token of a block, which is read from its first.
constexpr int attention_span(int max_seq_len, int window) {
  return window > 0 && window < max_seq_len - 15 ? window + 15 : max_seq_len;
}

// In floats: the sums, the maxima and the outputs of every partition, each 16-byte aligned.
struct AttentionScratch {
  std::int64_t maxima_at, outputs_at, size;

  constexpr AttentionScratch(std::int64_t rows, int head_size, int span)
      : maxima_at((rows * ((std::int64_t{span} + 511) / 512) + 3) / 4 * 4),
        outputs_at(2 * maxima_at),
        size(outputs_at + maxima_at * (head_size / 2)) {}
};

}  // namespace kbuild::units
