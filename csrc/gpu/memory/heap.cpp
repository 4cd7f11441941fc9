#include "memory/heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "base/settings.h"

namespace kbuild::gpu {
namespace {

// The same in every run, where it is free, so that a program that looks at its pointers repeats.
constexpr u64 kArenaAddress = u64{0x2000} << 32;
constexpr u64 kLargestArena = u64{1} << 44, kSmallestArena = u64{1} << 30;
constexpr u64 kSmallestGap = 1 << 16, kLargestGap = 1 << 26;
constexpr int kLazy = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void* as_pointer(u64 address) { return reinterpret_cast<void*>(address); }

}  // namespace

void* reserve_zeroed(u64 bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kLazy, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return memory;
}

void Heap::reserve_arena() {
  for (u64 size = kLargestArena; size >= kSmallestArena; size /= 2) {
    void* memory = mmap(as_pointer(kArenaAddress), size, PROT_NONE, kLazy, -1, 0);
    if (memory == MAP_FAILED) continue;
    arena_ = reinterpret_cast<u64>(memory), arena_size_ = size;
    return;
  }
  throw kOutOfMemory;
}

Region& Heap::allocate(Region::Kind kind, u64 size, std::string name) {
  if (!arena_) reserve_arena();
  const bool on_device = kind == Region::kDevice;
  require(size <= settings().memory - (on_device ? device_bytes_ : 0), kOutOfMemory);
  const u64 gap = round_up(std::clamp(size / 2, kSmallestGap, kLargestGap), kSmallestGap);
  const u64 stretch = round_up(size, kSmallestGap) + 2 * gap;
  // The gaps are mapped too, or each allocation would use up two of the process's mappings.
  require(stretch <= arena_size_ - used_ &&
              mprotect(as_pointer(arena_ + used_), stretch, PROT_READ | PROT_WRITE) == 0,
          kOutOfMemory);
  const u64 address = arena_ + used_ + gap;
  used_ += stretch;
  const bool is_variable = !name.empty();
  if (!is_variable) name = text({"allocation ", ++allocation_count_});
  auto* data = static_cast<u8*>(as_pointer(address));
  Region& region =
      *(regions_[address] = std::make_unique<Region>(kind, std::move(name), address, data, size));
  if (!is_variable) allocations_[address] = &region;
  if (on_device) device_bytes_ += size;
  if (region.host_can_reach()) std::memset(data, kFreshByte, size);
  return region;
}

Region& Heap::adopt(void* host_memory, u64 size) {
  const u64 address = reinterpret_cast<u64>(host_memory);
  regions_[address] = std::make_unique<Region>(Region::kRegistered, "registered host memory",
                                               address, static_cast<u8*>(host_memory), size);
  return *(allocations_[address] = regions_[address].get());
}

void Heap::free(Region& region) {
  allocations_.erase(region.address);
  if (region.kind == Region::kRegistered) {
    regions_.erase(u64{region.address});
    return;
  }
  if (region.kind == Region::kDevice) device_bytes_ -= region.size;
  madvise(as_pointer(region.address), round_up(region.size, kSmallestGap), MADV_DONTNEED);
  region.free();
}

void Heap::revive(Region& region) {
  if (!region.freed) return;
  region.revive();
  allocations_[region.address] = &region;
  device_bytes_ += region.size;
}

Region* Heap::near(u64 address) const {
  const auto after = regions_.upper_bound(address);
  Region* below = after == regions_.begin() ? nullptr : std::prev(after)->second.get();
  Region* above = after == regions_.end() ? nullptr : after->second.get();
  if (below && address - below->address < below->size) return below;
  const u64 past = below ? address - below->address - below->size : ~u64{0};
  const u64 before = above ? above->address - address : ~u64{0};
  if (std::min(past, before) > kLargestGap) return nullptr;
  return past <= before ? below : above;
}

Region* Heap::live_at(u64 address) const {
  Region* region = near(address);
  return region && !region->freed && region->holds(address, 1) ? region : nullptr;
}

bool Heap::overlaps(u64 address, u64 size) const {
  const auto next = regions_.lower_bound(address);
  return live_at(address) || (next != regions_.end() && next->first - address < size);
}

void Heap::forget_stamps() {
  for (const auto& [address, region] : regions_) region->forget_stamps();
}

void Heap::free_all_but_variables() {
  while (!allocations_.empty()) free(*allocations_.begin()->second);
}

Heap& heap() {
  static Heap* const instance = new Heap;
  return *instance;
}

Finding explain_bad_range(const Region* nearest, u64 address, u64 size) {
  if (!nearest) {
    // The host's addresses differ from run to run, and a report must not.
    const std::string at = address >> 32 ? "an address" : "address " + hexadecimal(address);
    return {Kind::kOutOfBounds, text({size, " bytes at ", at, " in no allocation"})};
  }
  const std::string bytes = text({size, " bytes at ", nearest->describe_byte(address)});
  if (nearest->freed && nearest->holds(address, 1)) {
    return {Kind::kUseAfterFree, bytes + ", which has been freed"};
  }
  return {Kind::kOutOfBounds, bytes};
}

}  // namespace kbuild::gpu
