// The end of a `cp.async`.
#include "vector/stamp_run.h"

namespace kbuild::gpu::VECTORS {

void end_copy(Block& block, u32 warp, const PendingCopy& copy, Mask lanes, Tick tick) {
  const Stamp in_flight = first_stamp_of(kInFlight) | warp * kLanes * kLaneStep | copy.pc;
  const Words* addresses = vectors_of(copy.address);
  for (Span span; lanes; lanes &= ~span.lanes) {
    const u32 first = lowest(lanes), address = copy.address[first];
    Region& region = *block.shared[(address >> kSharedStretchBits) - 1];
    span.spot = {&region, region.page_of(address), address % kPageBytes};
    span.size = copy.size;
    span.lanes =
        lanes & lanes_at_most(kPageBytes - 1, [&](u32 v) { return addresses[v] ^ address; });
    const Mask in_step = lanes_at_most(
        0, [&](u32 v) { return addresses[v] - address - (lane_numbers(v) - first) * span.size; });
    Page& page = span.spot.page();
    Stamp* const writes = page.planes[Page::kWrite];
    const u32 grain = page.grain, count = span.size >> grain;
    const bool dense = are_neighbours(span.lanes) && !(span.lanes & ~in_step);
    if (dense) Run(span, in_flight).move_to(writes, tick);
    for (const u32 lane : Each(dense ? 0 : span.lanes)) {
      const Stamp own = in_flight + lane * kLaneStep;
      Stamp* stamp = writes + (copy.address[lane] % kPageBytes >> grain);
#pragma GCC unroll 1
      for (const Stamp* end = stamp + count; stamp < end; ++stamp) {
        if (*stamp == own) *stamp = first_stamp_of(tick) | u32(own);
      }
    }
    page.last_write = std::max(page.last_write, tick);
    page.in_flight -= count_of(span.lanes);
  }
}

}  // namespace kbuild::gpu::VECTORS
