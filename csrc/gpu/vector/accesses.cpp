// A warp's weak accesses, a page at a time. Whatever is not plainly in order goes to `judge`.
#include "vector/reads.h"
#include "vector/stamp_run.h"

namespace kbuild::gpu::VECTORS {
namespace {

template <u32 kSize>
INLINE Mask marked_lanes(const Span& span) {
  using Piece = std::conditional_t<kSize == 1, u16, std::conditional_t<kSize == 2, u32, u64>>;
  const Mark* marks = span.spot.page().marks;
  Mask marked = 0;
  for (const u32 lane : Each(span.lanes)) {
    Piece pieces[kSize * sizeof(Mark) / sizeof(Piece)], any = 0;
    std::memcpy(pieces, marks + span.offsets[lane], sizeof pieces);
    for (const Piece piece : pieces) any |= piece;
    marked |= Mask{any != 0} << lane;
  }
  return marked;
}

Mask marked_lanes(const Span& span) {
  if (span.dense) {
    const Mark* marks = span.spot.page().marks + span.spot.offset;
    Mark any = 0;
    for (size_t i = 0, end = span.bytes(); i < end; ++i) any |= marks[i];
    if (!any) return 0;
  }
  switch (span.size) {
    case 1: return marked_lanes<1>(span);
    case 2: return marked_lanes<2>(span);
    case 4: return marked_lanes<4>(span);
    case 8: return marked_lanes<8>(span);
    default: return marked_lanes<16>(span);
  }
}

template <typename Visit>
INLINE void each_granule(const Span& span, Mask lanes, Stamp of_lane_0, Visit visit) {
  const u32 grain = span.spot.page().grain, count = span.size >> grain;
  for (const u32 lane : Each(lanes)) {
    const u32 first = span.offsets[lane] >> grain;
    for (u32 granule = first; granule < first + count; ++granule)
      visit(granule, of_lane_0 + lane * kLaneStep);
  }
}

// Of many lanes that read one place, those in the middle would leave no stamp.
INLINE Mask telling_readers(const Span& span) {
  const Mask elsewhere =
      mask_where([&](u32 v) { return vectors_of(span.offsets)[v] != span.spot.offset; });
  if (elsewhere || count_of(span.lanes) <= 3) return span.lanes;
  const Mask last = bit(highest(span.lanes));
  return bit(span.first()) | bit(highest(span.lanes ^ last)) | last;
}

void stamp_reads(Block& block, const Span& span, Stamp stamp, const Past past) {
  Page& page = span.spot.page();
  Stamp* reads = page.plane(Page::kRead);
  page.last_read = std::max(page.last_read, tick_of(stamp));
  // No older read is worth more than another block's weak one.
  const auto is_of_another_block = [&](auto last) {
    return (last >= past.everyones) & !past.is_own(last) & ((last & kStrongStamp) == 0);
  };
  if (span.dense) {
    const Run run(span, stamp);
    if (!is_of_another_block(reads[run.first])) {
      if (run.is_all_past(reads, past)) return run.set(reads);
    } else if (run.all(reads, [&](Stamps last, u32) { return is_of_another_block(last); })) {
      run.copy(reads, page.plane(Page::kOlderRead));
      return run.set(reads);
    }
  }
  each_granule(span, telling_readers(span), stamp, [&](u32 granule, Stamp now) {
    const Stamp last = reads[granule];
    reads[granule] = now;
    if (last < past.everyones) return;
    if (is_of_another_block(last)) {
      page.plane(Page::kOlderRead)[granule] = last;
    } else if (!past.holds(last, now)) {
      keep_older(block, span.spot, granule, last, now, past);
    }
  });
}

// The newest stamp on any of the span's bytes, whatever the grain.
INLINE Stamp newest(const Span& span, const Stamp* plane) {
  const u32 grain = span.spot.page().grain, count = span.size >> grain;
  Stamp stamp = 0;
  u32 i = 0;
  do {
#pragma GCC unroll 8
    for (u32 lane = 0; lane < kLanes; ++lane)
      stamp = std::max(stamp, plane[(span.offsets[lane] >> grain) + i]);
  } while (++i < count);
  return stamp;
}

[[gnu::noinline]] bool holds_all(const Past& past, Stamp now, Stamp write, Stamp read,
                                 Stamp older_read) {
  return past.holds(write, now) && past.holds(read, now) && past.holds(older_read, now);
}

// Stamps the lanes whose writes are plainly in order, up to the first that is not, and gives them.
[[gnu::noinline]] Mask stamp_plain_writes(const Warp& warp, const Span& span, Stamp stamp,
                                          Stamp in_flight) {
  const Past past = past_of(warp, span.spot.page().shared);
  Page& page = span.spot.page();
  const bool written = page.last_write >= tick_of(past.everyones) || page.in_flight;
  const bool read = page.last_read >= tick_of(past.everyones);
  Stamp* writes = page.plane(Page::kWrite);
  const auto recent = [&](Page::Plane which) {
    return read && page.planes[which] ? page.planes[which] : writes;
  };
  const Stamp *reads = recent(Page::kRead), *older_reads = recent(Page::kOlderRead);
  if (span.dense) {
    const Run run(span, stamp);
    const auto is_past = [&](const Stamp* plane) { return run.is_all_past(plane, past); };
    if ((!written || is_past(writes)) && (reads == writes || is_past(reads)) &&
        (older_reads == writes || is_past(older_reads))) {
      Run(span, stamp | in_flight).set(writes);
      return span.lanes;
    }
  }
  const u32 grain = page.grain, count = span.size >> grain;
  for (const u32 lane : Each(span.lanes)) {
    const Stamp now = stamp + lane * kLaneStep;
    const size_t first = span.offsets[lane] >> grain;
    const auto is_past = [&](size_t g) {
      return std::max({writes[g], reads[g], older_reads[g]}) < past.everyones ||
             holds_all(past, now, writes[g], reads[g], older_reads[g]);
    };
    if (!is_past(first)) return span.lanes & low_bits(lane);
    if (__builtin_expect(count > 1, false)) {
      for (u32 i = 1; i < count; ++i) {
        if (!is_past(first + i)) return span.lanes & low_bits(lane);
      }
      std::fill_n(writes + first, count, now | in_flight);
    }
    writes[first] = now | in_flight;
  }
  return span.lanes;
}

// As in `x[i] += y`: of the few reads with no stamps yet, only a lane's own are of its bytes.
INLINE bool overwrites_own_reads(const Warp& warp, const Span& span, Stamp stamp) {
  constexpr size_t kFew = 8;
  const ReadLog& log = *span.spot.page().log;
  if (!span.dense || log.reads.size() - log.stamped > kFew) return false;
  const Past past = past_of(warp, span.spot.page().shared);
  const u32 begin = span.spot.offset, end = begin + span.bytes();
  return std::all_of(log.reads.begin() + log.stamped, log.reads.end(), [&](const LoggedRead& read) {
    if (!read.dense) return false;
    if (read.where >= end || read.where + count_of(read.lanes) * read.size <= begin) return true;
    return read.where == begin && read.lanes == span.lanes && read.size == span.size &&
           past.holds(read.stamp, stamp);
  });
}

// Checks and stamps the writes, and makes them too: a lane's value counts for those after it.
INLINE void check_writes(Warp& warp, const Instruction& instruction, const Span& span,
                         const u8* from) {
  Page& page = span.spot.page();
  Block& block = *warp.block;
  const bool shared = span.spot.is_shared();
  if (shared && std::max(page.last_write, page.last_read) < block.floor && !page.in_flight)
    page.start_afresh_with(span.size);
  const Stamp stamp = stamp_of(warp, instruction);
  if (page.log && page.log->newest >= (shared ? block.floor : block.worker.horizon) &&
      page.log->unstamped_lines & span.lines() && !overwrites_own_reads(warp, span, stamp))
    stamp_logged_reads(block, span.spot);
  page.refine_for(span.size);
  const Stamp in_flight = instruction.is(kCopies) ? first_stamp_of(kInFlight) : 0;
  const Mask plain = block.spilled.empty() ? stamp_plain_writes(warp, span, stamp, in_flight) : 0;
  page.last_write = std::max(page.last_write, block.now);
  write_bytes(span, plain, from);
  Mask crowded = 0;
  for (const u32 lane : Each(span.lanes & ~plain)) {
    if (stamp_write(warp, instruction, lane, span.spot_of(lane), span.size,
                    from + lane * span.size))
      crowded |= bit(lane);
    write_bytes(span, bit(lane), from);
  }
  if (crowded) judge_logged_reads(warp, instruction, crowded, span.spot, span.offsets, span.size);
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
  for (const u32 lane : Each(span.dense ? 0 : marked_lanes(span)))
    clean(span.offsets[lane], span.size);
  page.drop_clean_marks();
}

}  // namespace

void stamp_logged_reads(Block& block, const Spot& spot) {
  Page& page = spot.page();
  ReadLog& log = *page.log;
  const Tick settled = page.shared ? block.floor : block.worker.settled;
  for (log.unstamped_lines = 0; log.stamped < log.reads.size(); ++log.stamped) {
    const LoggedRead& read = log.reads[log.stamped];
    if (tick_of(read.stamp) < settled) continue;
    Span span;
    span.spot = {spot.region, spot.index, log.offset_of(read, lowest(read.lanes))};
    span.lanes = read.lanes, span.size = read.size, span.dense = read.dense;
    if (read.dense) {
      assign(span.offsets, kAllLanes, [&](u32 v) {
        return blend(read.lanes, v, lane_numbers(v) - span.first(), Words{}) * span.size +
               span.spot.offset;
      });
    } else {
      FOR_LANES (lane) span.offsets[lane] = log.scattered[read.where].at[lane];
    }
    page.refine_for(read.size);
    stamp_reads(block, span, read.stamp, read.past());
  }
}

void read_marks(Warp& warp, const Instruction& instruction, const Span& span, Payload& payload) {
  const Mask marked = marked_lanes(span);
  payload.marked |= marked;
  for (const u32 lane : Each(marked)) {
    load_marks(warp, instruction, span.spot.page().marks + span.offsets[lane], span.size,
               payload.marks + lane * span.size);
  }
}

void check_against_writes(Warp& warp, const Span& span, Stamp stamp) {
  Page& page = span.spot.page();
  const Past past = past_of(warp, page.shared);
  if (span.dense && span.size >> page.grain
          ? Run(span, stamp).is_all_past(page.plane(Page::kWrite), past)
          : newest(span, page.plane(Page::kWrite)) < past.everyones) {
    return;
  }
  page.refine_for(span.size);
  const Stamp* writes = page.plane(Page::kWrite);
  each_granule(span, span.lanes, stamp, [&](u32 granule, Stamp now) {
    const Stamp write = writes[granule];
    if (write >= past.everyones && !past.holds(write, now))
      judge(warp, span.spot, granule, write, now, nullptr);
  });
}

void read_memory(Warp& warp, const Instruction& instruction, Mask lanes, const Addresses& addresses,
                 u32 size, Payload& payload) {
  while (lanes) lanes &= ~read_some(warp, instruction, lanes, addresses, size, payload);
}

void write_memory(Warp& warp, const Instruction& instruction, Mask lanes,
                  const Addresses& addresses, u32 size, const Payload& payload) {
  Worker& worker = *warp.worker;
  while (lanes) {
    const u32 first = lowest(lanes);
    if (addresses.high[first] == kLocalWindow) {
      store_lane(warp, instruction, first, addresses.of(first), size, payload.data + first * size,
                 payload.marks_of(first, size));
      lanes &= lanes - 1;
      continue;
    }
    Span span;
    find_span(warp, instruction, lanes, addresses, size, true, span);
    lanes &= ~span.lanes;
    const OpenPage open(worker, *span.spot.region, span.spot.index, true);
    const u8* bytes = span.spot.bytes();
    for (const u32 lane : Each(worker.probing ? span.lanes : 0)) {
      if (std::memcmp(bytes + span.offsets[lane], payload.data + lane * size, size))
        worker.probing = false;
    }
    if (worker.checks) {
      check_writes(warp, instruction, span, payload.data);
      write_marks(warp, instruction, span, payload);
      if (instruction.is(kCopies)) span.spot.page().in_flight += count_of(span.lanes);
    } else {
      write_bytes(span, span.lanes, payload.data);
    }
  }
}

}  // namespace kbuild::gpu::VECTORS
