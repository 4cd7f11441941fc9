// What all three Marlin units ask of a product's shape, groups and tile.
#pragma once

#include "common/arguments.h"
#include "common/device.h"
#include "common/marlin_shape.h"

namespace kbuild::units {

inline constexpr int kAutomatic = -1;
inline constexpr int kOneGroup = -1;
inline constexpr int kActOrderGroups = 0;  // group_index says which group each row is in

// Within these, every offset into a weight matrix, or into the rows of one launch, fits an int.
inline constexpr int kMaxRows = 1 << 30;
inline constexpr int kMaxExtent = 1 << 20;
inline constexpr std::int64_t kMaxWeights = std::int64_t{1} << 32;

inline void require_marlin_shape(int m, int n, int k) {
  require_range("prob_m", m, 0, kMaxRows);
  require_range("prob_n", n, 1, kMaxExtent);
  require_range("prob_k", k, 1, kMaxExtent);
  require_range("prob_n * prob_k", std::int64_t{n} * k, 1, kMaxWeights);
  require(fits_tiles(k, n), "prob_n ", n, " and prob_k ", k,
          " fit no tile: one must be a multiple of 128, the other of 64");
}

// The group size to pass on. Scales of one group are laid out differently, so a group as long as K
// must reach the kernel as kOneGroup.
inline int resolve_group(int group_size, int k, std::initializer_list<int> allowed,
                         Fault if_not_allowed = Fault::kBadArgument) {
  if (group_size == k && *allowed.begin() == kOneGroup) return kOneGroup;
  require_one_of("the group size", group_size, allowed, if_not_allowed);
  require(group_size == kOneGroup || k % group_size == 0, "prob_k is ", k,
          "; it must be a multiple of the group size, ", group_size);
  return group_size;
}

inline int group_count(int group, int k) { return group == kOneGroup ? 1 : k / group; }

// Whether the caller chose the tile. As upstream has it, -1 for either side leaves both open.
inline bool require_tile(int thread_k, int thread_n, int n, int k) {
  if (thread_k == kAutomatic || thread_n == kAutomatic) return false;
  if (!(thread_k == 128 && thread_n == 128) && !(thread_k == 64 && thread_n == 256)) {
    fail({Fault::kNoKernel}, "no kernel has the tile ", thread_k, "x", thread_n,
         "; a forced tile is 128x128 or 64x256");
  }
  require(k % thread_k == 0 && n % thread_n == 0, "the tile ", thread_k, "x", thread_n,
          " does not divide prob_k ", k, " and prob_n ", n);
  return true;
}

inline void require_sms(int sms) {
  require(sms == kAutomatic || sms >= 1, "sms is ", sms, "; it must be -1 or at least 1");
}

// Marlin's blocks wait for one another, so more of them than can run at once may never finish.
inline int resolve_sms(int sms, int device) {
  const int available = multiprocessor_count(device);
  return sms == kAutomatic ? available : std::min(sms, available);
}

inline std::string marlin_variant_name(const char* activation, const char* weight, int group) {
  if (group == kActOrderGroups) return text(activation, "_", weight, "_act_order");
  return text(activation, "_", weight, "_g", group);
}

}  // namespace kbuild::units
