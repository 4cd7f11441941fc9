// A warp's weak accesses, a page at a time. Whatever is not plainly in order goes to `judge`.
#include "checks/races.h"
#include "machine/crew.h"
#include "vector/lanes.h"

namespace kbuild::gpu::VECTORS {
namespace {

constexpr size_t kLongestLog = 2048;

using Stamps = Stamp __attribute__((vector_size(4 * kWidth), aligned(8), may_alias));

// The lanes of an access that fall into one page.
struct Span {
  Spot spot;  // of the first lane
  Mask lanes;
  u32 size;
  bool dense;     // they are neighbours, and so are their bytes
  Lanes offsets;  // the other lanes have the first one's

  u32 first() const { return lowest(lanes); }
  u32 bytes() const { return count_of(lanes) * size; }
  Spot spot_of(u32 lane) const { return {spot.region, spot.index, offsets[lane]}; }
};

INLINE void find_span(Warp& warp, const Instruction& instruction, Mask lanes,
                      const Addresses& addresses, u32 size, bool writes, Span& span) {
  const u32 first = lowest(lanes), low = addresses.low[first], high = addresses.high[first];
  span.spot = locate(warp, instruction, first, addresses.of(first), size, writes);
  span.size = size;
  const Region& region = *span.spot.region;
  const u32 begin = span.spot.index ? 0 : region.lead;
  const u32 end =
      std::min<u64>(kPageBytes, region.lead + region.size - (span.spot.index << kPageBits));
  const auto offset = [&](u32 v) {
    return vectors_of(addresses.low)[v] - (low - span.spot.offset);
  };
  // A lane that is at fault is left out, and so comes to be the first of a later span.
  span.lanes = lanes & mask_where([&](u32 v) {
                 return (((vectors_of(addresses.high)[v] ^ high) | (offset(v) & (size - 1))) == 0) &
                        (offset(v) - begin <= end - begin - size);
               });
  const Mask in_step = mask_where(
      [&](u32 v) { return offset(v) - (lane_numbers(v) - first) * size == span.spot.offset; });
  const Mask run = span.lanes >> first;
  span.dense = !(span.lanes & ~in_step) && !(run & (run + 1));
  assign(span.offsets, kAllLanes,
         [&](u32 v) { return blend(span.lanes, v, offset(v), Words{} + span.spot.offset); });
}

template <u32 kSize>
INLINE void gather_bytes(const Span& span, u8* to) {
  const u8* from = span.spot.bytes();
  if (span.lanes == kAllLanes) {
#pragma GCC unroll 8
    for (u32 lane = 0; lane < kLanes; ++lane)
      std::memcpy(to + lane * kSize, from + span.offsets[lane], kSize);
  } else {
    for (const u32 lane : Each(span.lanes))
      std::memcpy(to + lane * kSize, from + span.offsets[lane], kSize);
  }
}

INLINE void move_bytes(u8* to, const u8* from, u32 size) {
  switch (size) {
    case 1: std::memcpy(to, from, 1); break;
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, 16);
  }
}

// Words that lie close together, as a tile's row or a broadcast does, take one permutation.
INLINE bool gather_near_words(const Span& span, u8* to) {
  if (kWidth != 16 || span.size != 4 || span.lanes != kAllLanes ||
      span.spot.offset + 4 * kLanes > span.spot.page().size)
    return false;
  Lanes indices;
  const Mask far = mask_where([&](u32 v) {
    return (vectors_of(indices)[v] = (vectors_of(span.offsets)[v] - span.spot.offset) / 4) >=
           kLanes;
  });
  if (!far)
    gather(reinterpret_cast<const u32*>(span.spot.bytes() + span.spot.offset), indices,
           *reinterpret_cast<Lanes*>(to));
  return !far;
}

INLINE void read_bytes(const Span& span, u8* to) {
  if (span.dense && span.size == 4 && span.lanes == kAllLanes) {
    std::memcpy(to, span.spot.bytes() + span.spot.offset, sizeof(Lanes));
    return;
  }
  if (gather_near_words(span, to)) return;
  if (span.dense) {
    std::memcpy(to + span.first() * span.size, span.spot.bytes() + span.spot.offset, span.bytes());
    return;
  }
  switch (span.size) {
    case 1: return gather_bytes<1>(span, to);
    case 2: return gather_bytes<2>(span, to);
    case 4: return gather_bytes<4>(span, to);
    case 8: return gather_bytes<8>(span, to);
    default: return gather_bytes<16>(span, to);
  }
}

INLINE bool are_clean(const Mark* marks, u32 count) {
  if (count < 4) return !(marks[0] | marks[count - 1] | marks[count / 2]);
  u64 any = 0, four;
  for (u32 i = 0; i < count; i += 4)
    std::memcpy(&four, marks + std::min(i, count - 4), sizeof four), any |= four;
  return !any;
}

void read_marks(Warp& warp, const Instruction& instruction, const Span& span, Payload& payload) {
  const Mark* marks = span.spot.page().marks;
  if (span.dense) {
    Mark any = 0;
    for (u32 i = 0, end = span.bytes(); i < end; ++i) any |= marks[span.spot.offset + size_t{i}];
    if (!any) return;
  }
  for (const u32 lane : Each(span.lanes)) {
    const Mark* own = marks + span.offsets[lane];
    if (!are_clean(own, span.size) &&
        load_marks(warp, instruction, own, span.size, payload.marks + lane * span.size)) {
      payload.marked |= bit(lane);
    }
  }
}

// The granules of a dense span.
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

  INLINE bool is_all_past(const Stamp* plane, const Past& past) const {
    return all(plane, [&](Stamps earlier, u32) { return earlier < past.everyones; }) ||
           all(plane, [&](Stamps earlier, u32 i) { return past.holds(earlier, stamps_at(i)); });
  }

  INLINE void set(Stamp* plane) const {
    const Run run = *this;
    for (u32 i = 0; i < run.count; i += kWidth / 2) {
      Stamps& stamps = *reinterpret_cast<Stamps*>(plane + run.first + i);
      stamps = run.indices(i) < run.count ? run.stamps_at(i) : stamps;
    }
  }
};

template <typename Visit>
INLINE void each_granule(const Span& span, Stamp of_lane_0, Visit visit) {
  const u32 grain = span.spot.page().grain, count = span.size >> grain;
  for (const u32 lane : Each(span.lanes)) {
    const u32 first = span.offsets[lane] >> grain;
    for (u32 granule = first; granule < first + count; ++granule)
      visit(granule, of_lane_0 + lane * kLaneStep);
  }
}

void stamp_reads(Block& block, const Span& span, Stamp stamp, const Past past) {
  Page& page = span.spot.page();
  Stamp* reads = page.plane(Page::kRead);
  page.last_read = std::max(page.last_read, tick_of(stamp));
  if (span.dense && Run(span, stamp).is_all_past(reads, past)) return Run(span, stamp).set(reads);
  each_granule(span, stamp, [&](u32 granule, Stamp now) {
    const Stamp last = reads[granule];
    reads[granule] = now;
    if (last < past.everyones) return;
    if (!past.is_own(last) && !(last & kStrongStamp)) {  // another block's: none is worth more
      page.plane(Page::kOlderRead)[granule] = last;
    } else if (!past.holds(last, now)) {
      keep_older(block, span.spot, granule, last, now, past);
    }
  });
}

INLINE void log_read(Block& block, const Span& span, Stamp stamp) {
  auto& log = *span.spot.page().log;
  if (!log.empty() && tick_of(log.back().stamp) < block.floor) log.clear();
  if (log.size() == kLongestLog) stamp_logged_reads(block, span.spot);
  LoggedRead& read = log.emplace_back();
  FOR_LANES (lane) read.offset[lane] = span.offsets[lane];
  read.stamp = stamp, read.lanes = span.lanes, read.size = span.size, read.dense = span.dense;
}

INLINE void check_reads(Warp& warp, const Instruction& instruction, const Span& span) {
  Page& page = span.spot.page();
  const bool shared = span.spot.is_shared();
  const Past past = past_of(warp, shared);
  const Stamp stamp = stamp_of(warp, instruction);
  if (page.last_write >= tick_of(past.everyones) || page.in_flight) {
    page.refine_for(span.size);
    const Stamp* writes = page.plane(Page::kWrite);
    if (!span.dense || !Run(span, stamp).is_all_past(writes, past)) {
      each_granule(span, stamp, [&](u32 granule, Stamp now) {
        const Stamp write = writes[granule];
        if (write >= past.everyones && !past.holds(write, now))
          judge(warp, span.spot, granule, write, now, nullptr);
      });
    }
  }
  if (shared) return log_read(*warp.block, span, stamp);
  page.refine_for(span.size);
  stamp_reads(*warp.block, span, stamp, past);
}

// Checks and stamps the writes, and makes them too: a lane's value counts for those after it.
INLINE void check_writes(Warp& warp, const Instruction& instruction, const Span& span,
                         const u8* from) {
  Page& page = span.spot.page();
  Block& block = *warp.block;
  if (page.log && !page.log->empty()) stamp_logged_reads(block, span.spot);
  page.refine_for(span.size);
  const Past past = past_of(warp, span.spot.is_shared());
  const Stamp stamp = stamp_of(warp, instruction);
  const Stamp in_flight = instruction.is(kCopies) ? first_stamp_of(kInFlight) : 0;
  const bool written = page.last_write >= tick_of(past.everyones) || page.in_flight;
  const bool read = page.last_read >= tick_of(past.everyones);
  Stamp* writes = page.plane(Page::kWrite);
  const Stamp* const planes[] = {written ? writes : nullptr,
                                 read ? page.planes[Page::kRead] : nullptr,
                                 read ? page.planes[Page::kOlderRead] : nullptr};
  page.last_write = std::max(page.last_write, block.now);
  if (span.dense && block.spilled.empty()) {
    const Run run(span, stamp);
    if (std::all_of(planes, planes + 3,
                    [&](const Stamp* plane) { return !plane || run.is_all_past(plane, past); })) {
      Run(span, stamp | in_flight).set(writes);
      std::memcpy(span.spot.bytes() + span.spot.offset, from + span.first() * span.size,
                  span.bytes());
      return;
    }
  }
  const u32 grain = page.grain, count = span.size >> grain;
  for (const u32 lane : Each(span.lanes)) {
    const Stamp now = stamp + lane * kLaneStep;
    const u32 first = span.offsets[lane] >> grain;
    const auto is_past = [&](Stamp earlier) {
      return earlier < past.everyones || past.holds(earlier, now);
    };
    bool plain = block.spilled.empty();
    for (u32 g = first; plain && g < first + count; ++g) {
      plain = is_past(writes[g]) && (!planes[1] || is_past(planes[1][g])) &&
              (!planes[2] || is_past(planes[2][g]));
    }
    if (plain) std::fill_n(writes + first, count, now | in_flight);
    if (!plain)
      check_write(warp, instruction, lane, span.spot_of(lane), span.size, from + lane * span.size);
    move_bytes(span.spot.bytes() + span.offsets[lane], from + lane * span.size, span.size);
  }
}

INLINE void write_marks(Warp& warp, const Instruction& instruction, const Span& span,
                        const Payload& payload) {
  Page& page = span.spot.page();
  if (span.lanes & payload.marked) {
    for (const u32 lane : Each(span.lanes))
      store_marks(warp, instruction, lane, span.spot_of(lane), span.size,
                  payload.marks_of(lane, span.size));
    return;
  }
  if (!page.unclean) return;
  const auto clean = [&](u32 offset, u32 count) {
    Mark* marks = page.marks + offset;
    u16 cleaned = 0;
    for (size_t i = 0; i < count; ++i) cleaned += marks[i] != kClean, marks[i] = kClean;
    page.unclean -= cleaned;
  };
  if (span.dense) clean(span.spot.offset, span.bytes());
  for (const u32 lane : Each(span.dense ? 0 : span.lanes)) clean(span.offsets[lane], span.size);
  page.drop_clean_marks();
}

}  // namespace

void stamp_logged_reads(Block& block, const Spot& spot) {
  Page& page = spot.page();
  const Stamp floor = first_stamp_of(block.floor);
  const Past past{floor, floor, first_stamp_of(kInFlight), floor, 0};
  for (const LoggedRead& read : *page.log) {
    if (page.log->back().stamp < floor) break;
    Span span;
    span.spot = {spot.region, spot.index, read.offset[lowest(read.lanes)]};
    span.lanes = read.lanes, span.size = read.size, span.dense = read.dense;
    FOR_LANES (lane) span.offsets[lane] = read.offset[lane];
    page.refine_for(read.size);
    stamp_reads(block, span, read.stamp, past);
  }
  page.log->clear();
}

void find_addresses(const Warp& warp, const Instruction& instruction, const Slot* base, Space space,
                    Addresses& addresses) {
  const i64 offset = base == instruction.in ? instruction.offset : instruction.details<i64>();
  const Words *low = vectors_of(warp.read(base[0])), *high = vectors_of(warp.read(base[1]));
  const u32 window = as_generic(0, space) >> 32;
  for (u32 v = 0; v < kVectors; ++v) {
    const Words sum = vectors_of(addresses.low)[v] = low[v] + u32(offset);
    vectors_of(addresses.high)[v] =
        window ? Words{} + window : high[v] + u32(offset >> 32) - Words(sum < low[v]);
  }
}

void read_memory(Warp& warp, const Instruction& instruction, Mask lanes, const Addresses& addresses,
                 u32 size, Payload& payload) {
  Worker& worker = *warp.worker;
  while (lanes) {
    const u32 first = lowest(lanes);
    if (addresses.high[first] == kLocalWindow) {
      const bool marked = load_lane(warp, instruction, first, addresses.of(first), size,
                                    payload.bytes + first * size, payload.marks + first * size);
      payload.marked |= Mask{marked} << first;
      lanes &= lanes - 1;
      continue;
    }
    Span span;
    find_span(warp, instruction, lanes, addresses, size, false, span);
    lanes &= ~span.lanes;
    const OpenPage open(worker, *span.spot.region, span.spot.index, false);
    read_bytes(span, payload.bytes);
    if (!worker.checks || span.spot.region->kind == Region::kParameters) continue;
    if (span.spot.page().unclean) read_marks(warp, instruction, span, payload);
    check_reads(warp, instruction, span);
  }
}

void write_memory(Warp& warp, const Instruction& instruction, Mask lanes,
                  const Addresses& addresses, u32 size, const Payload& payload) {
  Worker& worker = *warp.worker;
  while (lanes) {
    const u32 first = lowest(lanes);
    if (addresses.high[first] == kLocalWindow) {
      store_lane(warp, instruction, first, addresses.of(first), size, payload.bytes + first * size,
                 payload.marks_of(first, size));
      lanes &= lanes - 1;
      continue;
    }
    Span span;
    find_span(warp, instruction, lanes, addresses, size, true, span);
    lanes &= ~span.lanes;
    const OpenPage open(worker, *span.spot.region, span.spot.index, true);
    u8* bytes = span.spot.bytes();
    for (const u32 lane : Each(worker.probing ? span.lanes : 0)) {
      if (std::memcmp(bytes + span.offsets[lane], payload.bytes + lane * size, size))
        worker.probing = false;
    }
    if (worker.checks) {
      check_writes(warp, instruction, span, payload.bytes);
      write_marks(warp, instruction, span, payload);
      if (instruction.is(kCopies)) span.spot.page().in_flight += count_of(span.lanes);
    } else if (span.dense) {
      std::memcpy(bytes + span.spot.offset, payload.bytes + first * size, span.bytes());
    } else {
      for (const u32 lane : Each(span.lanes))
        move_bytes(bytes + span.offsets[lane], payload.bytes + lane * size, size);
    }
  }
}

}  // namespace kbuild::gpu::VECTORS
