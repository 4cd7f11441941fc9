// A page's weak reads, an entry for each access of a warp. Most are settled before the page is next
// written, and so never need a stamp on each of their granules.
#pragma once

#include <vector>

#include "checks/stamp.h"

namespace kbuild::gpu {

// Of the 32 lines of a page, the one that has this byte.
constexpr u32 kLineBits = 7;
constexpr Mask line_of(u32 offset) { return bit(offset >> kLineBits); }

struct LoggedRead {
  Stamp stamp;  // of lane 0
  Mask lanes;
  u16 where;  // if dense, the first lane's offset; else which of the log's `scattered` has them all
  u8 size;
  bool dense;
  Tick everyones, own_first, block_floor, warp_floor;  // its `Past`

  LoggedRead() {}  // spares each entry its zeroing

  Past past() const {
    return {first_stamp_of(everyones), first_stamp_of(own_first),
            first_stamp_of(tick_of(stamp) + 1), first_stamp_of(block_floor),
            first_stamp_of(warp_floor)};
  }
};

struct alignas(kCacheLine) ReadLog {
  struct Offsets {
    u16 at[kLanes];

    Offsets() {}
  };

  std::vector<LoggedRead> reads;
  std::vector<Offsets> scattered;
  u32 stamped = 0;           // so many of the reads have their stamps
  Mask unstamped_lines = 0;  // what the others touch
  Tick newest = 0;

  size_t bytes() const {
    return reads.size() * sizeof(LoggedRead) + scattered.size() * sizeof(Offsets);
  }
  void clear() { reads.clear(), scattered.clear(), stamped = unstamped_lines = 0; }

  u32 offset_of(const LoggedRead& read, u32 lane) const {
    return read.dense ? read.where + (lane - lowest(read.lanes)) * read.size
                      : scattered[read.where].at[lane];
  }

  // Calls `visit(stamp, offset, size)` for each lane's read since then of any of these bytes.
  template <typename Visit>
  void each_read(Tick since, u32 begin, u32 end, Visit visit) const {
    for (const LoggedRead& read : reads) {
      const bool elsewhere =
          read.dense && (read.where >= end || read.where + kLanes * read.size <= begin);
      for (const u32 lane : Each(elsewhere || tick_of(read.stamp) < since ? 0 : read.lanes)) {
        const u32 offset = offset_of(read, lane);
        if (offset < end && begin < offset + read.size)
          visit(read.stamp + lane * kLaneStep, offset, read.size);
      }
    }
  }
};

}  // namespace kbuild::gpu
