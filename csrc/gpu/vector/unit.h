// The code that works on all of a warp's lanes at once. The other sources of this folder are
// compiled once for each width of vectors, into a namespace of that name.
#pragma once

#include <string_view>

#include "memory/access.h"
#include "operations/collectives.h"

namespace kbuild::gpu {

struct Product;

struct VectorUnit {
  const char* name;
  // By a key such as "add.f32"; null where only the formula exists.
  Handler (*arithmetic)(std::string_view key);
  Handler copy, load, load_parameter, store, copy_asynchronously;
  Handler load_matrices, store_matrices, transpose_matrix, load_fragment, store_fragment;
  Handler (*product)(const Product& product);

  void (*write)(Lanes& to, const Lanes& from, Mask lanes);
  Mask (*lanes_equal)(const Lanes& values, u32 value);
  Mask (*lanes_behind)(const Lanes& counts, const Lanes& latest, u32 by_more_than);
  // Gives the lanes whose source is in range.
  Mask (*shuffle)(Shuffle mode, const Lanes& data, const Lanes& step, const Lanes& bounds,
                  Lanes& sources, Lanes& results);
  void (*stamp_logged_reads)(Block& block, const Spot& spot);
  // Its writes are no longer in flight, but were made at this tick.
  void (*end_copy)(Block& block, u32 warp, const PendingCopy& copy, Mask lanes, Tick tick);
};

// The widest that the processor and the settings allow.
const VectorUnit& widest_vector_unit();

inline const VectorUnit& vector_unit() {
  static const VectorUnit& chosen = widest_vector_unit();
  return chosen;
}

}  // namespace kbuild::gpu
