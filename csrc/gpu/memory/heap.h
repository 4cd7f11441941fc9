// Global memory. An address is never used twice, and wide gaps lie between allocations.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/finding.h"
#include "memory/region.h"

namespace kbuild::gpu {

// Zeroed memory that costs nothing until it is touched.
void* reserve_zeroed(u64 bytes);

class Heap {
 public:
  Region& allocate(Region::Kind kind, u64 size, std::string name = {});
  Region& adopt(void* host_memory, u64 size);
  void free(Region& region);
  void revive(Region& region);

  // Whose bytes, or whose half of a gap, the address lies in. It may have been freed.
  Region* near(u64 address) const;
  Region* live_at(u64 address) const;
  bool is_in_arena(u64 address) const { return address - arena_ < arena_size_; }
  bool overlaps(u64 address, u64 size) const;

  u64 device_bytes() const { return device_bytes_; }
  void forget_stamps();
  void free_all_but_variables();

 private:
  void reserve_arena();

  std::map<u64, std::unique_ptr<Region>> regions_;
  std::map<u64, Region*> allocations_;  // live, and not a module's
  u64 arena_ = 0, arena_size_ = 0, used_ = 0;
  u64 device_bytes_ = 0, allocation_count_ = 0;
};

Heap& heap();

// Why these bytes are not all in a live region: the kind of finding, and the end of a sentence.
Finding explain_bad_range(const Region* nearest, u64 address, u64 size);

}  // namespace kbuild::gpu
