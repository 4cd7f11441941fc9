// The buffers of the experts' product, for the units and for the operations that call them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace kbuild {

// One for each thread block, of which a multiprocessor runs up to four.
constexpr std::int64_t expert_locks(int multiprocessors) {
  return std::int64_t{4} * multiprocessors;
}

// `slots` is the length of sorted_token_ids.
constexpr std::int64_t expert_partial_sums(std::int64_t n, std::int64_t slots, int block_size,
                                           int multiprocessors) {
  const std::int64_t floats = std::min(n * slots, expert_locks(multiprocessors) * block_size * 256);
  return block_size == 8 ? 2 * floats : floats;
}

}  // namespace kbuild
