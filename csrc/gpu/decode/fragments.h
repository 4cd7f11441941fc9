// Matrices as the lanes of a warp hold them, for `mma` and `wmma`.
#pragma once

#include <vector>

#include "decode/program.h"

namespace kbuild::gpu {

constexpr u32 kMostRows = 32;

struct Fragment {
  enum Role { kA, kB, kAccumulator };

  Role role;
  Type type;
  u32 rows, columns;
  u32 slots;
  // Of each element of each lane: its column times `height`, plus its row.
  std::vector<u16> positions;
  u32 height;  // at least 16, which is a whole number of vectors
  bool of_wmma;

  u32 per_slot() const { return std::max(32 / bits_of(type), 1u); }
  u32 elements() const { return positions.size() / kLanes; }
  u32 position(u32 element, u32 lane) const { return positions[element * kLanes + lane]; }
  u32 row(u32 element, u32 lane) const { return position(element, lane) % height; }
  u32 column(u32 element, u32 lane) const { return position(element, lane) / height; }
  u32 slot(u32 element) const { return element * bits_of(type) / 32; }
};

// `mma` has the layouts of the PTX manual. Those of `wmma` are the implementation's own.
Fragment make_fragment(Fragment::Role role, Type type, u32 rows, u32 columns, u32 slots,
                       bool of_wmma);

// d = a · b + c. The inputs are the slots of a, b and c, and for a sparse a those of its metadata.
struct Product {
  enum Combine { kMultiply, kAnd, kXor };

  Fragment a, b, c, d;
  Combine combine = kMultiply;
  u32 step = 8;            // products that the hardware adds at once
  u32 fraction_bits = 24;  // that each keeps, after the point of the largest
  bool sparse = false;
  u32 selector = 0;
};

// `wmma.load` and `wmma.store`. The inputs are the address, the stride, and what is stored.
struct FragmentTransfer {
  Fragment fragment;
  bool by_rows;
};

}  // namespace kbuild::gpu
