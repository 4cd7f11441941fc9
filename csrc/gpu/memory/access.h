// From a lane's address to its bytes.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

constexpr u32 kWidestAccess = 16;

// What a warp loads or stores. The lanes' bytes lie side by side, with no gaps.
struct Payload {
  alignas(64) u8 bytes[kLanes * kWidestAccess];
  alignas(64) Mark marks[kLanes * kWidestAccess];  // only of the marked lanes
  Mask marked = 0;
  const u8* data = bytes;  // or the memory itself, if it has a whole warp's bytes in that order

  u8* own_bytes(u32 size) {
    if (data != bytes) data = static_cast<u8*>(std::memcpy(bytes, data, kLanes * size));
    return bytes;
  }
  const Mark* marks_of(u32 lane, u32 size) const {
    return has(marked, lane) ? marks + lane * size : nullptr;
  }
};

struct Addresses {
  Lanes low, high;

  u64 of(u32 lane) const { return u64{high[lane]} << 32 | low[lane]; }
  void set(u32 lane, u64 address) { low[lane] = address, high[lane] = address >> 32; }
};

// The generic address that stands for one in this space.
inline u64 as_generic(u64 address, Space space) {
  if (space == Space::kShared) return u64{kSharedWindow} << 32 | u32(address);
  return space == Space::kLocal ? u64{kLocalWindow} << 32 | u32(address) : address;
}

inline u64 wide_operand(const Warp& warp, const Slot* slots, u32 lane) {
  return u64{warp.read(slots[1])[lane]} << 32 | warp.read(slots[0])[lane];
}

inline u64 address_of(const Warp& warp, const Instruction& instruction, u32 lane) {
  return as_generic(wide_operand(warp, instruction.in, lane) + instruction.offset,
                    instruction.space);
}

// A page of a region, and a byte in it.
struct Spot {
  Region* region;
  u64 index;
  u32 offset;

  Spot() = default;
  Spot(Region* region, u64 index, u32 offset)
      : region(region),
        index(index),
        offset(offset),
        page_(&region->page(index)),
        bytes_(region->bytes_of_page(index)) {}

  Page& page() const { return *page_; }
  u8* bytes() const { return bytes_; }
  u64 page_address() const { return region->address - region->lead + (index << kPageBits); }
  bool is_shared() const { return region->kind == Region::kShared; }

 private:
  Page* page_;
  u8* bytes_;
};

Region& find_region(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 size,
                    bool writes);

// Of any generic address but a local one. Throws unless the access is sound.
[[gnu::always_inline]] inline Spot locate(Warp& warp, const Instruction& instruction, u32 lane,
                                          u64 address, u32 size, bool writes) {
  Region* region = warp.worker->recent_regions[instruction.pc % 64];
  u64 within = address;
  if (address >> 32 == kSharedWindow) {
    within = u32(address);
    const u64 variable = (within >> kSharedStretchBits) - 1;
    region = variable < warp.block->shared.size() ? warp.block->shared[variable].get() : nullptr;
  }
  if (!region || !region->holds(within, size) || address & (size - 1) ||
      (writes && region->is_read_only())) {
    region = &find_region(warp, instruction, lane, address, size, writes);
  }
  return {region, region->page_of(within), u32(address % kPageBytes)};
}

// One lane's weak access, to any space and with every check. `marks` is null for clean bytes.
void store_lane(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 size,
                const u8* bytes, const Mark* marks);
// True if it has set `marks`.
bool load_lane(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 size,
               u8* bytes, Mark* marks);

// The parts of those that the vector code shares.
bool load_marks(Warp& warp, const Instruction& instruction, const Mark* from, u32 size, Mark* to);
void store_marks(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size,
                 const Mark* marks);

}  // namespace kbuild::gpu
