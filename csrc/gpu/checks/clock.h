// Vector clocks, for the order that fences, atomics and partial barriers give. They are sparse, and
// shared between threads until one of them learns more.
#pragma once

#include <memory>
#include <vector>

#include "checks/stamp.h"

namespace kbuild::gpu {

class Clock {
 public:
  // Whom an entry speaks of: a thread's number, or one of these.
  static constexpr u32 kFirstWarp = 1024, kWholeBlock = kFirstWarp + 32;

  explicit operator bool() const { return entries_ != nullptr; }
  bool same_as(const Clock& other) const { return entries_ == other.entries_; }

  // A block is known by its first tick.
  bool covers(Tick block, u32 thread, Tick tick) const;
  void add(Tick block, u32 who, Tick until);
  void join(const Clock& other);

 private:
  struct Entry {
    u64 key;
    Tick until;
  };
  using Entries = std::vector<Entry>;

  Tick until(u64 key) const;

  std::shared_ptr<Entries> entries_;
};

}  // namespace kbuild::gpu
