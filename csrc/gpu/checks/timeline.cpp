#include "checks/timeline.h"

#include <sys/mman.h>

#include <algorithm>

#include "memory/heap.h"

namespace kbuild::gpu {
namespace {

constexpr u64 kTicks = u64{1} << 32;
// Ticks start again from the first of these when nothing is under way, and from the second anyhow.
constexpr u64 kManyTicks = 1 << 22, kTooManyTicks = 1 << 30;

}  // namespace

Tick Frontier::of(u32 stream) const {
  const auto known = until.find(stream);
  return known == until.end() ? 0 : known->second;
}

void Frontier::join(const Frontier& other) {
  if (era != timeline().era()) *this = {timeline().era(), {}};
  if (other.era != era) return;
  for (const auto& [stream, tick] : other.until) until[stream] = std::max(of(stream), tick);
  for (auto entry = until.begin(); entry != until.end();) {
    entry = entry->second <= timeline().settled() ? until.erase(entry) : std::next(entry);
  }
}

Timeline::Timeline()
    : owners_(static_cast<Owner*>(reserve_zeroed(kTicks / kChunk * sizeof(Owner)))),
      users_(static_cast<Mask*>(reserve_zeroed(kTicks * sizeof(Mask)))) {}

void Timeline::start_again() {
  heap().forget_stamps();
  madvise(users_, next_ * sizeof(Mask), MADV_DONTNEED);
  operations_.clear();
  unsettled_.clear();
  released.clear();
  next_ = settled_ = kChunk;
  ++era_;
}

void Timeline::begin(const Operation& operation, const Frontier& after) {
  if (next_ > (unsettled_.empty() ? kManyTicks : kTooManyTicks)) start_again();
  operations_.push_back(operation);
  after_ = after;
  after_.join(host_);
  horizon_ = start_ = next_;
  for (const auto& [stream, work] : unsettled_) {
    const Tick known = after_.of(stream);
    if (known < work.end) horizon_ = std::min(horizon_, std::max(known, work.first));
  }
}

void Timeline::begin_again() {
  const u32 stream = operations_.back().stream;
  unsettled_.try_emplace(stream, Unsettled{start_, start_});
  after_.until[stream] = horizon_ = start_ = next_ = std::min<u64>(next_, kTicks - kChunk);
  released.clear();
}

void Timeline::end(Frontier& frontier) {
  const u32 stream = operations_.back().stream;
  const Tick end = std::min<u64>(next_, kTicks - kChunk);
  unsettled_.try_emplace(stream, Unsettled{start_, end}).first->second.end = end;
  frontier = after_;
  frontier.until[stream] = end;
}

Tick Timeline::take(u32 ticks) {
  const u64 first = next_.fetch_add(ticks, std::memory_order_relaxed);
  if (first + ticks > kTicks - kChunk) {
    throw_unsupported({"checks of a launch with over 100 million blocks or 3 billion barriers"});
  }
  return first;
}

void Timeline::assign(Tick chunk, Tick block, u32 block_index) {
  owners_[chunk / kChunk] = {u32(operations_.size() - 1), block, block_index};
}

bool Timeline::follows(Tick tick) const {
  return tick < horizon_ || (tick < start_ && tick < after_.of(operation(tick).stream));
}

void Timeline::host_reaches(const Frontier& frontier) {
  host_.join(frontier);
  settled_ = std::min<u64>(next_, kTicks - kChunk);
  for (auto entry = unsettled_.begin(); entry != unsettled_.end();) {
    Unsettled& work = entry->second;
    work.first = std::max(work.first, host_.of(entry->first));
    if (work.first < work.end) settled_ = std::min(settled_, work.first);
    entry = work.first < work.end ? std::next(entry) : unsettled_.erase(entry);
  }
  if (unsettled_.empty()) released.clear();
}

void Timeline::host_reaches_everything() {
  unsettled_.clear();
  host_reaches({});
}

}  // namespace kbuild::gpu
