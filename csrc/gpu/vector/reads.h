// A warp's weak reads. This is inlined where the lanes and the size are constants, which spares
// most of its steps. What it calls gets a copy of the span, so that the span can stay in registers.
#pragma once

#include "checks/races.h"
#include "machine/crew.h"
#include "vector/span.h"

namespace kbuild::gpu::VECTORS {

// In bytes. There are few pages of shared memory, and a barrier empties their logs.
constexpr size_t kLongestGlobalLog = 8 << 10, kLongestSharedLog = 192 << 10;

// accesses.cpp
[[gnu::noinline]] void read_marks(Warp& warp, const Instruction& instruction, const Span& span,
                                  Payload& payload);
[[gnu::noinline]] void check_against_writes(Warp& warp, const Span& span, Stamp stamp);

INLINE void find_addresses(const Warp& warp, const Instruction& instruction, const Slot* base,
                           Space space, Addresses& addresses) {
  const i64 offset = base == instruction.in ? instruction.offset : instruction.details<i64>();
  const Words *low = vectors_of(warp.read(base[0])), *high = vectors_of(warp.read(base[1]));
  const u32 window = as_generic(0, space) >> 32;
#pragma GCC unroll 4
  for (u32 v = 0; v < kVectors; ++v) {
    const Words sum = vectors_of(addresses.low)[v] = low[v] + u32(offset);
    vectors_of(addresses.high)[v] =
        window ? Words{} + window : carried(high[v] + u32(offset >> 32), sum, low[v]);
  }
}

INLINE void log_read(Block& block, const Span& span, Stamp stamp, const Past& past) {
  Page& page = span.spot.page();
  ReadLog& log = page.log ? *page.log : *(page.log = new ReadLog);
  if (log.newest < (page.shared ? block.floor : block.worker.settled)) {
    log.clear();
  } else if (log.bytes() >= (page.shared ? kLongestSharedLog : kLongestGlobalLog)) {
    stamp_logged_reads(block, Spot(span.spot));
    log.clear();
  }
  log.newest = std::max(log.newest, block.now);
  log.unstamped_lines |= span.lines();
  LoggedRead& read = log.reads.emplace_back();
  read.stamp = stamp, read.lanes = span.lanes, read.size = span.size, read.dense = span.dense;
  read.where = span.dense ? span.spot.offset : log.scattered.size();
  read.everyones = tick_of(past.everyones), read.own_first = tick_of(past.own_first);
  read.block_floor = tick_of(past.block_floor), read.warp_floor = tick_of(past.warp_floor);
  if (span.dense) return;
  u16* offsets = log.scattered.emplace_back().at;
  FOR_LANES (lane) offsets[lane] = span.offsets[lane];
}

INLINE void check_reads(Warp& warp, const Instruction& instruction, const Span& span) {
  Page& page = span.spot.page();
  const Past past = past_of(warp, page.shared);
  const Stamp stamp = stamp_of(warp, instruction);
  if (page.last_write >= tick_of(past.everyones) || page.in_flight)
    check_against_writes(warp, Span(span), stamp);
  log_read(*warp.block, span, stamp, past);
}

// For the first of the lanes and all in the same page, which it gives.
INLINE Mask read_some(Warp& warp, const Instruction& instruction, Mask lanes,
                      const Addresses& addresses, u32 size, Payload& payload) {
  Worker& worker = *warp.worker;
  const u32 first = lowest(lanes);
  if (addresses.high[first] == kLocalWindow) {
    const bool marked = load_lane(warp, instruction, first, addresses.of(first), size,
                                  payload.bytes + first * size, payload.marks + first * size);
    payload.marked |= Mask{marked} << first;
    return bit(first);
  }
  Span span;
  find_span(warp, instruction, lanes, addresses, size, false, span);
  fetch_ahead(span);
  const OpenPage open(worker, *span.spot.region, span.spot.index, false);
  if (span.dense && span.lanes == kAllLanes) {
    payload.data = span.spot.bytes() + span.spot.offset;
  } else {
    read_bytes(span, payload.bytes);
  }
  if (worker.checks && span.spot.region->kind != Region::kParameters) {
    if (span.spot.page().unclean) read_marks(warp, instruction, Span(span), payload);
    check_reads(warp, instruction, span);
  }
  return span.lanes;
}

}  // namespace kbuild::gpu::VECTORS
