// Races. For each granule of memory a page keeps the last write, the last read, and of the reads
// before that the one that a later write is least likely to come after. A write to global
// memory that takes a look at the clocks to pass those two is also held against the page's log.
#pragma once

#include "memory/access.h"

namespace kbuild::gpu {

inline Past past_of(const Warp& warp, bool shared) {
  const Block& block = *warp.block;
  const Stamp floor = first_stamp_of(block.floor);
  // What a shared page remembers of earlier blocks lies below the floor too.
  return {shared ? floor : first_stamp_of(warp.worker->horizon),
          first_stamp_of(shared ? block.first : block.unbroken_from), first_stamp_of(block.now + 1),
          floor, first_stamp_of(warp.floor)};
}

// Of lane 0.
inline Stamp stamp_of(const Warp& warp, const Instruction& instruction) {
  return first_stamp_of(warp.block->now) | warp.thread(0) * kLaneStep | instruction.pc |
         (instruction.scope != Scope::kWeak ? kStrongStamp : 0) |
         (instruction.is(kOfWholeWarp) ? kWholeWarpStamp : 0);
}

// The access `now` meets an earlier one that `Past` does not hold. `written` is what a write will
// put in the granule.
void judge(Warp& warp, const Spot& spot, u32 granule, Stamp earlier, Stamp now, const u8* written);

void spill(Block& block, const Spot& spot, u32 granule, Stamp evicted);

// `last` is about to be replaced by `now`, which does not stand for it.
inline void keep_older(Block& block, const Spot& spot, u32 granule, Stamp last, Stamp now,
                       const Past& past) {
  const auto worth = [&](Stamp stamp) {
    const int distance = !past.is_own(stamp) ? 2 : ((stamp ^ now) & kWarpBits) != 0;
    return stamp & kStrongStamp ? distance : distance + 3;
  };
  Stamp& older = spot.page().plane(Page::kOlderRead)[granule];
  if (older < past.everyones || (!(now & kStrongStamp) && past.holds(older, now))) {
    older = last;
    return;
  }
  if (worth(last) >= worth(older)) std::swap(older, last);
  if (spot.is_shared() && block.worker.program.orders_part_of_block && (last ^ older) & kWarpBits &&
      (last ^ now) & kWarpBits) {
    spill(block, spot, granule, last);
  }
}

// One lane's access. They leave the bytes alone.
void check_read(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size);
void check_write(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size,
                 const u8* written);

// The two parts of `check_write`, so that a warp can do the second for many lanes at once. The
// first is true if the bytes have had several readers.
bool stamp_write(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size,
                 const u8* written);
void judge_logged_reads(Warp& warp, const Instruction& instruction, Mask lanes, const Spot& spot,
                        const Lanes& offsets, u32 size);

// A copy or fill by the host, of bytes within one page. Its tick is the current operation's.
void check_host_access(Region& region, u64 index, u32 offset, u32 size, Tick tick, bool writes,
                       bool stays_unordered);

void report_suspects(Worker& worker, Tick load, Mask lanes);

// These lanes use the value of a load that might have been dropped.
inline void confirm_load(Worker& worker, Tick load, Mask lanes) {
  timeline().users(load) |= lanes;
  if (load <= worker.last_suspect) report_suspects(worker, load, lanes);
}

}  // namespace kbuild::gpu
