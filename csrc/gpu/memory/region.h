// An allocation or a variable, with what the checks know of each of its pages.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/basics.h"
#include "checks/read_log.h"

namespace kbuild::gpu {

constexpr u32 kPageBits = 12, kPageBytes = 1 << kPageBits;
constexpr u8 kFreshByte = 0xFF;  // a NaN in every float type

// What is known of a byte: it is clean, was never written, or holds a value whose mark began at
// the instruction with this number.
using Mark = u16;
constexpr Mark kClean = 0, kNeverWritten = 0xFFFF;

// All zeros is a page that was never touched.
struct alignas(kCacheLine) Page {
  enum Plane { kWrite, kRead, kOlderRead, kPlanes };

  bool ready;
  std::atomic<bool> locked;
  u8 grain;       // a stamp covers 2^grain bytes: as many as the narrowest access that still counts
  u8 finest : 7;  // the grain that the planes have room for
  bool shared : 1;
  u16 size;
  u16 unclean;    // bytes; with none, `marks` may be null
  u32 in_flight;  // asynchronous copies
  u32 saved_for;  // the parallel attempt that can undo its writes
  Tick last_write, last_read;
  Mark* marks;
  Stamp* planes[kPlanes];
  ReadLog* log;

  Stamp* plane(Plane which) { return planes[which] ? planes[which] : make_plane(which); }
  Tick last_access() const { return std::max({last_write, last_read, log ? log->newest : 0}); }
  void refine_for(u32 bytes) {
    if (bytes < 1u << grain) refine(lowest(bytes));
  }

  // When none of its stamps counts any more, it does not matter which bytes they stand for.
  void start_afresh_with(u32 bytes) { grain = std::max<u32>(lowest(bytes), finest); }

  void refine(u32 finer);
  void forget_stamps();
  // `from` null is all clean.
  void set_marks(u32 offset, u32 bytes, const Mark* from);
  void drop_clean_marks();
  void release();

 private:
  u32 granules(u32 of_grain) const { return ((size - 1) >> of_grain) + 1; }
  Stamp* make_plane(Plane which);
};

class Region {
 public:
  enum Kind : u8 { kDevice, kConstant, kManaged, kPinned, kRegistered, kShared, kParameters };

  Region(Kind kind, std::string name, u64 address, u8* data, u64 size);
  Region(const Region&) = delete;
  ~Region();

  const Kind kind;
  const std::string name;
  const u64 address, size;
  const u32 lead;  // from the start of its first page
  bool freed = false;

  bool host_can_reach() const { return kind >= kManaged && kind <= kRegistered; }
  bool is_read_only() const { return kind == kConstant || kind == kParameters; }
  bool holds(u64 start, u64 bytes) const {
    return start - address <= size && bytes <= size - (start - address);
  }

  u64 page_count() const { return (lead + size + kPageBytes - 1) >> kPageBits; }
  u64 page_of(u64 at) const { return (at - address + lead) >> kPageBits; }
  Page& page(u64 index) { return pages_[index]; }
  u8* bytes_of_page(u64 index) { return data_ - lead + (index << kPageBits); }

  // Fills a page when it is first touched, so that memory that is never used costs nothing.
  void prepare(u64 index, bool will_be_overwritten = false);
  void make_fresh();
  void forget_stamps();
  void free();
  void revive();

  std::string describe() const;
  std::string describe_byte(u64 at) const;

 private:
  void make_pages();

  u8* const data_;
  void* storage_;  // of the pages
  Page* pages_;
};

}  // namespace kbuild::gpu
