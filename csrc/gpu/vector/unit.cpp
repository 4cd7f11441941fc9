#include "vector/lanes.h"

#define QUOTED(name) #name
#define NAME_OF(name) QUOTED(name)

namespace kbuild::gpu::VECTORS {
namespace {

Mask lanes_equal(const Lanes& values, u32 value) {
  return lanes_at_most(0, [&](u32 v) { return vectors_of(values)[v] ^ value; });
}

Mask lanes_behind(const Lanes& counts, const Lanes& latest, u32 by_more_than) {
  return ~lanes_at_most(by_more_than,
                        [&](u32 v) { return vectors_of(latest)[v] - vectors_of(counts)[v]; });
}

Mask shuffle(Shuffle mode, const Lanes& data, const Lanes& step, const Lanes& bounds,
             Lanes& sources, Lanes& results) {
  const Mask in_range = mask_where([&](u32 v) {
    const Integers lane = Integers(lane_numbers(v)), by = Integers(vectors_of(step)[v] & 31);
    const Integers both = Integers(vectors_of(bounds)[v]), segment = both >> 8 & 31;
    const Integers limit = (lane & segment) | (both & 31 & ~segment);
    const Integers source = mode == Shuffle::kUp          ? lane - by
                            : mode == Shuffle::kDown      ? lane + by
                            : mode == Shuffle::kButterfly ? lane ^ by
                                                          : (lane & segment) | (by & ~segment);
    const Integers valid = mode == Shuffle::kUp ? source >= limit : source <= limit;
    vectors_of(sources)[v] = Words(valid ? source : lane);
    return valid;
  });
  gather(data.at, sources, results);
  return in_range;
}

}  // namespace

extern const VectorUnit unit = {
    NAME_OF(VECTORS),
    find_arithmetic,
    copy,
    load,
    load_parameter,
    store,
    copy_asynchronously,
    load_matrices,
    store_matrices,
    transpose_matrix,
    load_fragment,
    store_fragment,
    find_product,
    [](Lanes& to, const Lanes& from, Mask lanes) { write(to, from, lanes); },
    lanes_equal,
    lanes_behind,
    shuffle,
    stamp_logged_reads,
    end_copy,
};

}  // namespace kbuild::gpu::VECTORS
