#include "checks/races.h"

#include <algorithm>

#include "base/journal.h"
#include "machine/crew.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

constexpr u32 kHostRead = 0, kHostWrite = 1;  // in place of an instruction
constexpr u32 kOfAnotherOperation = 1 << 31;

// The access that a stamp stands for.
struct Access {
  Stamp stamp;
  const Operation& operation;
  const Timeline::Owner& owner;
  const Instruction* instruction;
  bool writes;

  // A copy in flight has no tick, and can only be of the block that meets it.
  [[gnu::always_inline]] Access(Stamp stamp, Tick own, bool shared)
      : stamp(stamp),
        operation(timeline().operation(tick_of(stamp) == kInFlight ? own : tick_of(stamp))),
        owner(timeline().owner(tick_of(stamp) == kInFlight ? own : tick_of(stamp))),
        instruction(operation.program ? &operation.program->code[pc_of(stamp)] : nullptr),
        writes(!instruction               ? pc_of(stamp) == kHostWrite
               : instruction->is(kCopies) ? shared
                                          : instruction->is(kWrites)) {}

  bool is(u32 flag) const { return instruction && instruction->is(flag); }

  std::string describe(bool with_thread) const {
    const char* noun = is(kAtomic) ? "an atomic" : writes ? "a write" : "a read";
    if (!instruction) return text({noun, " by ", operation.name});
    const Program& program = *operation.program;
    const std::string who = with_thread ? describe_thread(operation.grid, operation.block,
                                                          owner.block_index, thread_of(stamp))
                                        : text({"a launch of ", program.name});
    return text({noun, " by ", who, " at ", program.where(pc_of(stamp))});
  }
};

bool are_morally_strong(const Access& a, const Access& b) {
  if (!(a.stamp & b.stamp & kStrongStamp) || a.instruction->size != b.instruction->size)
    return false;
  return a.owner.block == b.owner.block ||
         (a.instruction->scope == Scope::kGpu && b.instruction->scope == Scope::kGpu);
}

bool happens_before(const Warp& warp, Stamp earlier, Stamp now) {
  const Tick tick = tick_of(earlier);
  if (tick == kInFlight) return false;
  if (timeline().follows(tick)) return true;
  const Block& block = *warp.block;
  const Tick owner = timeline().owner(tick).block;
  if (owner == block.first) {
    Past past = past_of(warp, false);
    past.own_first = first_stamp_of(block.first);
    if (past.holds(earlier, now)) return true;
  }
  const u32 thread = thread_of(earlier);
  return block.known.covers(owner, thread, tick) ||
         (!warp.order.empty() &&
          warp.order[thread_of(now) % kLanes].known.covers(owner, thread, tick));
}

u64 key_of_write(const Spot& spot, u32 granule, Stamp write) {
  return mix(write, (spot.page_address() + (granule << spot.page().grain)) / 8);
}

// A strong write comes before all that follows a strong read of it.
bool was_seen(const Warp& warp, const Spot& spot, u32 granule, Stamp write, Stamp now) {
  if (warp.block->seen_writes.count(key_of_write(spot, granule, write))) return true;
  for (const Page::Plane plane : {Page::kRead, Page::kOlderRead}) {
    const Stamp read = spot.page().planes[plane] ? spot.page().planes[plane][granule] : 0;
    if (read & kStrongStamp && tick_of(read) >= warp.worker->horizon &&
        happens_before(warp, read, now)) {
      return true;
    }
  }
  return false;
}

std::string race_message(const Access& earlier, const Access& now, const std::string& byte) {
  const bool in_flight = tick_of(earlier.stamp) == kInFlight;
  const bool same_launch = in_flight || timeline().is_current(tick_of(earlier.stamp));
  return text({now.describe(true), " races with ", earlier.describe(same_launch), ", on ", byte,
               in_flight     ? ": that copy has not been waited for"
               : same_launch ? ""
                             : ": no stream, event or synchronisation orders the two"});
}

void report_race(Worker& worker, const Race& race) {
  if (!worker.raced.insert(race.instructions).second) return;
  const bool shared = race.region->kind == Region::kShared;
  const Access earlier(race.earlier, tick_of(race.later), shared),
      later(race.later, tick_of(race.later), shared);
  worker.report(worker.program.finding_at(
      pc_of(race.later), shared ? Kind::kSharedRace : Kind::kGlobalRace,
      race_message(earlier, later, race.region->describe_byte(race.address))));
}

// Groups of several warps hand partial results over by a shuffle, which orders no memory. That is
// the toolkit's own affair, in memory that no program can name.
bool is_reserved(const Program& program, const Spot& spot) {
  return spot.is_shared() &&
         program.shared[(spot.region->address >> kSharedStretchBits) - 1].is_reserved;
}

void stamp_reads_of(Block& block, const Spot& spot) {
  const ReadLog* log = spot.page().log;
  if (log && log->unstamped_lines & line_of(spot.offset))
    vector_unit().stamp_logged_reads(block, spot);
}

void judge_spilled(Warp& warp, const Spot& spot, u32 size, Stamp now, const u8* written) {
  const u32 address = spot.page_address() + spot.offset;
  const auto reads = warp.block->spilled.find(address / kWidestAccess);
  if (reads == warp.block->spilled.end()) return;
  for (const SpilledRead& read : reads->second) {
    if (read.address >= address + size || address >= read.address + read.size) continue;
    const u32 offset = std::max(read.address, address) % kPageBytes;
    judge(warp, spot, offset >> spot.page().grain, read.stamp, now, written + offset - spot.offset);
  }
}

}  // namespace

void judge(Warp& warp, const Spot& spot, u32 granule, Stamp earlier_stamp, Stamp now_stamp,
           const u8* written) {
  if (happens_before(warp, earlier_stamp, now_stamp)) return;
  Worker& worker = *warp.worker;
  const Tick own = warp.block->now;
  const Access earlier(earlier_stamp, own, spot.is_shared()), now(now_stamp, own, spot.is_shared());
  if ((!earlier.writes && !now.writes) || are_morally_strong(earlier, now)) return;
  if (is_reserved(worker.program, spot)) return;
  const Page& page = spot.page();
  const u32 offset = granule << page.grain;
  if (earlier.writes && earlier_stamp == page.planes[Page::kWrite][granule]) {
    const bool both_store = now.writes && !now.is(kAtomic) && !earlier.is(kAtomic);
    if (both_store && !std::memcmp(written, spot.bytes() + offset, 1 << page.grain)) return;
    if (earlier_stamp & kStrongStamp && !(now_stamp & kStrongStamp) &&
        was_seen(warp, spot, granule, earlier_stamp, now_stamp)) {
      return;
    }
  }
  if (worker.crew && earlier.owner.block != now.owner.block) throw Crew::Abandon{};

  const bool same_launch = &earlier.operation == &now.operation;
  const std::pair instructions(pc_of(earlier_stamp) | (same_launch ? 0 : kOfAnotherOperation),
                               pc_of(now_stamp));
  if (worker.raced.count(instructions)) return;
  const Access& read = now.writes ? earlier : now;
  const Mask readers = read.is(kOfWholeWarp) ? kAllLanes : bit(thread_of(read.stamp) % kLanes);
  const Race race{earlier_stamp, now_stamp, spot.region, spot.page_address() + offset,
                  instructions,  readers};
  if (!read.is(kMayBeDropped) || timeline().users(tick_of(read.stamp)) & readers)
    return report_race(worker, race);
  worker.last_suspect = std::max(worker.last_suspect, tick_of(read.stamp));
  Suspects& suspects = worker.suspects[tick_of(read.stamp)];
  const auto is_alike = [&](const Race& suspect) {
    return suspect.readers == readers && suspect.instructions == instructions;
  };
  if (suspects.readers & readers &&
      std::any_of(suspects.races.rbegin(), suspects.races.rend(), is_alike))
    return;
  if (!suspects.readers && readers != kAllLanes) suspects.races.reserve(kLanes);
  suspects.races.push_back(race), suspects.readers |= readers;
}

void report_suspects(Worker& worker, Tick load, Mask lanes) {
  const auto suspects = worker.suspects.find(load);
  if (suspects == worker.suspects.end()) return;
  for (const Race& suspect : suspects->second.races) {
    if (suspect.readers & lanes) report_race(worker, suspect);
  }
}

void spill(Block& block, const Spot& spot, u32 granule, Stamp evicted) {
  const u32 size = 1 << spot.page().grain, address = spot.page_address() + granule * size;
  auto& reads = block.spilled[address / kWidestAccess];
  for (SpilledRead& read : reads) {
    if (read.address != address || read.size != size || (read.stamp ^ evicted) & kWarpBits)
      continue;
    read.stamp = std::max(read.stamp, evicted);
    return;
  }
  reads.push_back({address, size, evicted});
}

void check_read(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size) {
  Page& page = spot.page();
  Block& block = *warp.block;
  stamp_reads_of(block, spot);
  page.refine_for(size);
  const Past past = past_of(warp, spot.is_shared());
  const Stamp now = stamp_of(warp, instruction) + lane * kLaneStep;
  const bool strong = now & kStrongStamp;
  Stamp* reads = page.plane(Page::kRead);
  for (u32 g = spot.offset >> page.grain; g < (spot.offset + size) >> page.grain; ++g) {
    const Stamp write = page.planes[Page::kWrite] ? page.planes[Page::kWrite][g] : 0;
    if (!past.holds(write, now)) {
      judge(warp, spot, g, write, now, nullptr);
      if (strong && write & kStrongStamp) block.seen_writes.insert(key_of_write(spot, g, write));
    }
    // Under a strong write may lie a weak one.
    const Stamp older =
        strong && page.planes[Page::kOlderRead] ? page.planes[Page::kOlderRead][g] : 0;
    if (!(older & kStrongStamp) && !past.holds(older, now))
      judge(warp, spot, g, older, now, nullptr);
    const bool hides_weak = strong && !(reads[g] & kStrongStamp) && reads[g] >= past.everyones;
    if (hides_weak || !past.holds(reads[g], now)) keep_older(block, spot, g, reads[g], now, past);
    reads[g] = now;
  }
  page.last_read = std::max(page.last_read, block.now);
}

bool stamp_write(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size,
                 const u8* written) {
  Page& page = spot.page();
  Block& block = *warp.block;
  stamp_reads_of(block, spot);
  page.refine_for(size);
  const Past past = past_of(warp, spot.is_shared());
  const Stamp now = stamp_of(warp, instruction) + lane * kLaneStep;
  const bool strong = now & kStrongStamp;
  if (spot.is_shared() && !block.spilled.empty()) judge_spilled(warp, spot, size, now, written);
  Stamp* writes = page.plane(Page::kWrite);
  bool crowded = false;
  for (u32 g = spot.offset >> page.grain; g < (spot.offset + size) >> page.grain;
       ++g, written += 1 << page.grain) {
    crowded |= page.planes[Page::kOlderRead] && page.planes[Page::kOlderRead][g] >= past.everyones;
    for (Stamp* plane : page.planes) {
      if (plane && !past.holds(plane[g], now)) judge(warp, spot, g, plane[g], now, written);
    }
    if (strong) {
      // Strong readers of the old value must not be taken to have seen this one.
      for (Stamp* plane : {page.planes[Page::kRead], page.planes[Page::kOlderRead]}) {
        if (plane && plane[g] & kStrongStamp) plane[g] = 0;
      }
      // Other threads' atomics will not race with this write, but may with the weak one under it.
      if (!(writes[g] & kStrongStamp) && writes[g] >= past.everyones &&
          tick_of(writes[g]) != kInFlight) {
        keep_older(block, spot, g, writes[g], now, past);
        page.last_read = std::max(page.last_read, block.now);
      }
    }
    writes[g] = instruction.is(kCopies) ? now | first_stamp_of(kInFlight) : now;
  }
  page.last_write = std::max(page.last_write, block.now);
  return crowded && page.log && !page.shared;  // `spill` has kept shared memory's
}

void judge_logged_reads(Warp& warp, const Instruction& instruction, Mask lanes, const Spot& spot,
                        const Lanes& offsets, u32 size) {
  u32 begin = kPageBytes, end = 0;
  for (const u32 lane : Each(lanes))
    begin = std::min(begin, offsets[lane]), end = std::max(end, offsets[lane] + size);
  const Page& page = spot.page();
  const Stamp now = stamp_of(warp, instruction);
  page.log->each_read(warp.worker->horizon, begin, end, [&](Stamp read, u32 offset, u32 bytes) {
    for (u32 at = offset & -size; at < offset + bytes; at += size) {
      for (const u32 lane : Each(lanes & vector_unit().lanes_equal(offsets, at)))
        judge(warp, spot, std::max(at, offset) >> page.grain, read, now + lane * kLaneStep,
              nullptr);
    }
  });
}

void check_write(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size,
                 const u8* written) {
  if (!stamp_write(warp, instruction, lane, spot, size, written)) return;
  Lanes offsets = {};
  offsets[lane] = spot.offset;
  judge_logged_reads(warp, instruction, bit(lane), spot, offsets, size);
}

void check_host_access(Region& region, u64 index, u32 offset, u32 size, Tick tick, bool writes,
                       bool stays_unordered) {
  Page& page = region.page(index);
  const Stamp now = first_stamp_of(tick) | (writes ? kHostWrite : kHostRead);
  const auto races = [&](Stamp stamp) {
    if (timeline().follows(tick_of(stamp)) || timeline().is_current(tick_of(stamp))) return false;
    const Access earlier(stamp, tick, false);
    return !earlier.is(kMayBeDropped) || timeline().users(tick_of(stamp));
  };
  const auto report = [&](Stamp stamp, u32 first_byte) {
    const Access earlier(stamp, tick, false), access(now, tick, false);
    const u64 at = Spot{&region, index, 0}.page_address() + std::max(offset, first_byte);
    if (earlier.instruction) {
      journal().add(earlier.operation.program->finding_at(
          pc_of(stamp), Kind::kGlobalRace,
          race_message(earlier, access, region.describe_byte(at))));
    } else {
      journal().add({Kind::kGlobalRace, race_message(earlier, access, region.describe())});
    }
  };
  const bool recent = page.last_access() >= timeline().horizon();
  for (int plane = 0; recent && plane < (writes ? Page::kPlanes : Page::kWrite + 1); ++plane) {
    const Stamp* stamps = page.planes[plane];
    if (!stamps) continue;
    const Stamp* end = stamps + ((offset + size - 1) >> page.grain) + 1;
    const Stamp* found = std::find_if(stamps + (offset >> page.grain), end, races);
    if (found != end) report(*found, (found - stamps) << page.grain);
  }
  if (recent && writes && page.log) {
    // Each instruction's lowest byte, since the order of the log depends on the cores.
    std::map<std::pair<u32, u32>, std::pair<u32, Stamp>> lowest_reads;
    page.log->each_read(timeline().horizon(), offset, offset + size, [&](Stamp read, u32 at, u32) {
      if (!races(read)) return;
      const std::pair instruction(timeline().owner(tick_of(read)).operation, pc_of(read));
      auto& known = lowest_reads.try_emplace(instruction, at, read).first->second;
      known = std::min(known, {at, read});
    });
    for (const auto& [instruction, read] : lowest_reads) report(read.second, read.first);
  }

  if (page.last_access() < timeline().settled() || (writes && size == page.size)) {
    page.forget_stamps();
  }
  if (!stays_unordered) return;
  page.refine_for(1u << lowest(offset | (offset + size == page.size ? 0 : size) | kPageBytes));
  Stamp* stamps = page.plane(writes ? Page::kWrite : Page::kRead);
  for (u32 g = offset >> page.grain; g <= (offset + size - 1) >> page.grain; ++g) {
    if (!writes && !timeline().follows(tick_of(stamps[g])))
      page.plane(Page::kOlderRead)[g] = stamps[g];
    stamps[g] = now;
  }
  (writes ? page.last_write : page.last_read) = tick;
}

}  // namespace kbuild::gpu
