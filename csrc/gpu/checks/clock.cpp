#include "checks/clock.h"

#include <algorithm>

namespace kbuild::gpu {
namespace {

constexpr size_t kFewEntries = 8;

u64 clock_key(Tick block, u32 who) { return u64{block} << 32 | who; }

template <typename Entries>
auto entry_from(Entries& entries, u64 key) {
  return std::partition_point(entries.begin(), entries.end(),
                              [key](const auto& entry) { return entry.key < key; });
}

}  // namespace

Tick Clock::until(u64 key) const {
  if (!entries_) return 0;
  const auto entry = entry_from(*entries_, key);
  return entry != entries_->end() && entry->key == key ? entry->until : 0;
}

bool Clock::covers(Tick block, u32 thread, Tick tick) const {
  return entries_ && (tick < until(clock_key(block, kWholeBlock)) ||
                      tick < until(clock_key(block, kFirstWarp + thread / kLanes)) ||
                      tick < until(clock_key(block, thread)));
}

void Clock::add(Tick block, u32 who, Tick tick) {
  const u64 key = clock_key(block, who);
  if (tick <= block || tick <= until(key)) return;
  if (entries_.use_count() != 1) {
    entries_ = entries_ ? std::make_shared<Entries>(*entries_) : std::make_shared<Entries>();
  }
  const auto entry = entry_from(*entries_, key);
  if (entry != entries_->end() && entry->key == key) {
    entry->until = tick;
  } else {
    entries_->insert(entry, {key, tick});
  }
}

void Clock::join(const Clock& other) {
  if (!other || same_as(other)) return;
  if (!entries_) {
    entries_ = other.entries_;
    return;
  }
  const Entries &ours = *entries_, &theirs = *other.entries_;
  if (theirs.size() <= kFewEntries) {
    for (const Entry& entry : theirs) add(entry.key >> 32, u32(entry.key), entry.until);
    return;
  }
  Entries both;
  both.reserve(std::max(ours.size(), theirs.size()) + kFewEntries);
  bool we_know_more = false, they_know_more = false;
  for (auto a = ours.begin(), b = theirs.begin(); a != ours.end() || b != theirs.end();) {
    if (b == theirs.end() || (a != ours.end() && a->key < b->key)) {
      both.push_back(*a++), we_know_more = true;
    } else if (a == ours.end() || b->key < a->key) {
      both.push_back(*b++), they_know_more = true;
    } else {
      we_know_more |= a->until > b->until, they_know_more |= b->until > a->until;
      both.push_back(a->until > b->until ? *a : *b), ++a, ++b;
    }
  }
  if (!we_know_more) {
    entries_ = other.entries_;
  } else if (they_know_more) {
    entries_ = std::make_shared<Entries>(std::move(both));
  }
}

}  // namespace kbuild::gpu
