// The stamps of a dense span, a vector at a time.
#pragma once

#include "vector/span.h"

namespace kbuild::gpu::VECTORS {

using Stamps = Stamp __attribute__((vector_size(4 * kWidth), aligned(8), may_alias));

struct Run {
  u32 first, count, shift;  // a lane has 2^shift of them
  Stamp stamp;

  Run(const Span& span, Stamp of_lane_0)
      : first(span.spot.offset >> span.spot.page().grain),
        count(span.bytes() >> span.spot.page().grain),
        shift(lowest(span.size) - span.spot.page().grain),
        stamp(of_lane_0 + span.first() * kLaneStep) {}

  // The last vector may reach past the run, and into the plane's padding.
  INLINE Stamps indices(u32 from) const {
    static constexpr Stamp kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return *reinterpret_cast<const Stamps*>(kIndices) + from;
  }

  INLINE Stamps stamps_at(u32 from) const {
    return stamp + (indices(from) >> shift << kThreadShift);
  }

  template <typename Holds>
  INLINE bool all(const Stamp* plane, Holds holds) const {
    Stamps fails = {};
    for (u32 i = 0; i < count; i += kWidth / 2) {
      const Stamps earlier = *reinterpret_cast<const Stamps*>(plane + first + i);
      fails |= indices(i) < count && !holds(earlier, i) ? Stamps{} - 1 : Stamps{};
    }
    return !signs_of(Integers(fails));
  }

  INLINE bool is_all_below(const Stamp* plane, Stamp limit) const {
    return all(plane, [&](Stamps earlier, u32) { return earlier < limit; });
  }

  INLINE bool is_all_past(const Stamp* plane, const Past& past) const {
    return is_all_below(plane, past.everyones) ||
           all(plane, [&](Stamps earlier, u32 i) { return past.holds(earlier, stamps_at(i)); });
  }

  INLINE void copy(const Stamp* from, Stamp* to) const {
    const Run run = *this;
    for (u32 i = 0; i < run.count; i += kWidth / 2) {
      Stamps& stamps = *reinterpret_cast<Stamps*>(to + run.first + i);
      stamps = run.indices(i) < run.count ? *reinterpret_cast<const Stamps*>(from + run.first + i)
                                          : stamps;
    }
  }

  // Gives those that are still its own another tick.
  INLINE void move_to(Stamp* plane, Tick tick) const {
    const Run run = *this;
    for (u32 i = 0; i < run.count; i += kWidth / 2) {
      Stamps& stamps = *reinterpret_cast<Stamps*>(plane + run.first + i);
      stamps = run.indices(i) < run.count && stamps == run.stamps_at(i)
                   ? (stamps & ~u32{0}) | first_stamp_of(tick)
                   : stamps;
    }
  }

  INLINE void set(Stamp* plane) const {
    const Run run = *this;
    for (u32 i = 0; i < run.count; i += kWidth / 2) {
      Stamps& stamps = *reinterpret_cast<Stamps*>(plane + run.first + i);
      stamps = run.indices(i) < run.count ? run.stamps_at(i) : stamps;
    }
  }
};

}  // namespace kbuild::gpu::VECTORS
