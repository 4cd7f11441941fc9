// An access, as the shadow of memory remembers it.
#pragma once

#include "base/basics.h"

namespace kbuild::gpu {

// A block's clock moves on whenever its threads synchronise. No two blocks or copies share a tick,
// so a tick also says whose it is.
using Tick = u32;
constexpr Tick kInFlight = ~Tick{0};  // an asynchronous copy, which nothing comes after

// From the top: the tick, the thread in its block, two flags, and the instruction.
using Stamp = u64;
constexpr u32 kPcBits = 20, kThreadShift = 22;
constexpr Stamp kStrongStamp = 1 << 20, kWholeWarpStamp = 1 << 21;
constexpr Stamp kLaneStep = Stamp{1} << kThreadShift;
constexpr Stamp kThreadBits = 1023 * kLaneStep, kWarpBits = 992 * kLaneStep;

constexpr Stamp first_stamp_of(Tick tick) { return Stamp{tick} << 32; }
constexpr Tick tick_of(Stamp stamp) { return stamp >> 32; }
constexpr u32 thread_of(Stamp stamp) { return (stamp & kThreadBits) >> kThreadShift; }
constexpr u32 pc_of(Stamp stamp) { return stamp & low_bits(kPcBits); }

// What a warp can tell at a glance to have happened before it. The rest takes a look at its clocks.
struct Past {
  Stamp everyones;                // all stamps below this
  Stamp own_first, own_end;       // these are its block's,
  Stamp block_floor, warp_floor;  // and come before it if they are below these

  template <typename Stamps>
  auto is_own(Stamps stamp) const {
    return stamp - own_first < own_end - own_first;
  }

  // Of stamps, or of vectors of them.
  template <typename Stamps>
  auto holds(Stamps earlier, Stamps now) const {
    const Stamps difference = earlier ^ now;
    const auto same_thread =
        ((difference & kThreadBits) | ((earlier | now) & kWholeWarpStamp)) == 0;
    const auto warp_has_met = ((difference & kWarpBits) == 0) & (earlier < warp_floor);
    return (earlier < everyones) |
           (is_own(earlier) & ((earlier < block_floor) | same_thread | warp_has_met));
  }
};

}  // namespace kbuild::gpu
