#include "memory/region.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "base/settings.h"
#include "base/text.h"

namespace kbuild::gpu {
namespace {

constexpr u32 kPlanePadding = 8;  // a vector of stamps

template <typename T>
T* zeroed(u64 count) {
  void* memory = std::calloc(count, sizeof(T));
  if (!memory) throw std::bad_alloc();
  return static_cast<T*>(memory);
}

}  // namespace

Stamp* Page::make_plane(Plane which) {
  return planes[which] = zeroed<Stamp>(granules(finest) + kPlanePadding);
}

void Page::refine(u32 finer) {
  const u32 step = grain - finer;
  const bool grows = finer < finest;
  grain = finer, finest = std::min<u32>(finest, finer);
  for (const Plane which : {kWrite, kRead, kOlderRead}) {
    Stamp* const coarse = planes[which];
    if (!coarse) continue;
    Stamp* const fine = grows ? make_plane(which) : coarse;
    for (u32 i = granules(finer); i-- > 0;) fine[i] = coarse[i >> step];
    if (grows) std::free(coarse);
  }
}

void Page::forget_stamps() {
  for (Stamp*& each : planes) {
    std::free(each);
    each = nullptr;
  }
  delete std::exchange(log, nullptr);
  grain = finest = kPageBits;
  last_write = last_read = 0;
}

void Page::set_marks(u32 offset, u32 bytes, const Mark* from) {
  if (!from && !unclean) return;
  if (!marks) marks = zeroed<Mark>(size);
  Mark* to = marks + offset;
  unclean += std::count(to, to + bytes, kClean);
  from ? std::memcpy(to, from, bytes * sizeof(Mark)) : std::memset(to, 0, bytes * sizeof(Mark));
  unclean -= from ? std::count(to, to + bytes, kClean) : bytes;
  drop_clean_marks();
}

void Page::drop_clean_marks() {
  if (unclean || shared) return;  // the next block will need them again
  std::free(marks);
  marks = nullptr;
}

void Page::release() {
  forget_stamps();
  std::free(marks);
  marks = nullptr, unclean = 0, ready = false;
}

Region::Region(Kind kind, std::string name, u64 address, u8* data, u64 size)
    : kind(kind),
      name(std::move(name)),
      address(address),
      size(size),
      lead(address % kPageBytes),
      data_(data) {
  make_pages();
}

Region::~Region() { free(); }

// Only `calloc` leaves untouched what is never used, and it does not align.
void Region::make_pages() {
  storage_ = zeroed<u8>((page_count() + 2) * sizeof(Page));
  pages_ = reinterpret_cast<Page*>(round_up(reinterpret_cast<u64>(storage_), alignof(Page)));
}

void Region::prepare(u64 index, bool will_be_overwritten) {
  Page& fresh = pages_[index];
  if (!fresh.size) {
    fresh.size = std::min<u64>(kPageBytes, lead + size - (index << kPageBits));
    fresh.grain = fresh.finest = kPageBits;
    fresh.shared = kind == kShared;
  }
  fresh.ready = true;
  if (will_be_overwritten || (kind != kDevice && kind != kShared)) return;
  std::memset(bytes_of_page(index), kFreshByte, fresh.size);
  if (!settings().checks) return;
  if (!fresh.marks) fresh.marks = zeroed<Mark>(fresh.size);
  std::fill_n(fresh.marks, fresh.size, kNeverWritten);
  fresh.unclean = fresh.size;
}

void Region::make_fresh() {
  for (u64 index = 0; index < page_count(); ++index) pages_[index].ready = false;
}

void Region::forget_stamps() {
  for (u64 index = 0; pages_ && index < page_count(); ++index) {
    if (pages_[index].size) pages_[index].forget_stamps();
  }
}

void Region::free() {
  for (u64 index = 0; pages_ && index < page_count(); ++index) {
    if (pages_[index].size) pages_[index].release();
  }
  std::free(std::exchange(storage_, nullptr));
  pages_ = nullptr;
  freed = true;
}

void Region::revive() {
  make_pages();
  freed = false;
}

std::string Region::describe() const { return text({name, " (", size, " bytes)"}); }

std::string Region::describe_byte(u64 at) const {
  return text({"byte ", i64(at - address), " of ", describe()});
}

}  // namespace kbuild::gpu
