#include "host/transfers.h"

#include <algorithm>

#include "base/journal.h"
#include "base/settings.h"
#include "checks/marks.h"
#include "checks/races.h"
#include "memory/heap.h"

namespace kbuild::gpu {
namespace {

u64 extent_of(Pitched place, Box box) {
  require((box.height == 1 || place.row >= box.width) &&
              (box.depth == 1 || place.plane >= place.row * box.height),
          kInvalidPitch);
  const unsigned __int128 extent =
      __int128(box.depth - 1) * place.plane + __int128(box.height - 1) * place.row + box.width;
  return std::min<unsigned __int128>(extent, INT64_MAX);
}

// Null for the host's own memory.
Region* region_for(Pitched place, Box box, const char* action) {
  const u64 extent = extent_of(place, box);
  Region* region = heap().is_in_arena(place.address) ? heap().near(place.address)
                                                     : heap().live_at(place.address);
  if (region && !region->freed && region->holds(place.address, extent)) return region;
  if (!heap().is_in_arena(place.address)) return nullptr;
  const Finding bad = explain_bad_range(region, place.address, extent);
  throw Fault{{bad.kind, text({action, " ", bad.message})}, kInvalidValue};
}

template <typename Visit>
void each_row(Box box, Visit visit) {
  for (u64 z = 0; z < box.depth; ++z) {
    for (u64 y = 0; y < box.height; ++y)
      visit([=](Pitched place) { return place.address + z * place.plane + y * place.row; });
  }
}

u32 rest_of_page(u64 address) { return kPageBytes - address % kPageBytes; }

// The current operation's accesses. Each must lie within one page.
class HostAccess {
 public:
  explicit HostAccess(bool host_waits) : stays_unordered_(!host_waits) {
    if (settings().checks) timeline().assign(tick_ = timeline().take(Timeline::kChunk), 0, 0);
  }

  Page& touch(Region& region, u64 address, u32 size, bool writes) {
    const u64 index = region.page_of(address);
    Page& page = region.page(index);
    const bool whole = address % kPageBytes == 0 &&
                       (size == kPageBytes || address + size == region.address + region.size);
    if (!page.ready) region.prepare(index, writes && whole);
    if (tick_)
      check_host_access(region, index, address % kPageBytes, size, tick_, writes, stays_unordered_);
    return page;
  }

 private:
  Tick tick_ = 0;
  const bool stays_unordered_;
};

void report_marks_at_host(const Mark* marks, u32 size, const Region& region, u64 address,
                          std::set<Mark>& reported) {
  for (u32 i = 0; i < size; ++i) {
    if (marks[i] == kClean || marks[i] == kNeverWritten || (i && marks[i] == marks[i - 1]) ||
        !reported.insert(marks[i]).second)
      continue;
    journal().add(finding_for(marks[i], text({"a copy brings what came of it to the host, from ",
                                              region.describe_byte(address + i)})));
  }
}

void run_copy(Pitched to, Pitched from, Box box, bool host_waits) {
  Region *source = region_for(from, box, "a copy reads"),
         *target = region_for(to, box, "a copy writes");
  HostAccess access(host_waits);
  std::set<Mark> reported;
  each_row(box, [&](auto start_in) {
    for (u64 done = 0, size; done < box.width; done += size) {
      const u64 read = start_in(from) + done, written = start_in(to) + done;
      size = std::min<u64>({box.width - done, source ? rest_of_page(read) : ~u64{0},
                            target ? rest_of_page(written) : ~u64{0}});
      Mark marks[kPageBytes];
      const Page* page = source ? &access.touch(*source, read, size, false) : nullptr;
      const bool marked = page && page->unclean;
      if (marked) std::copy_n(page->marks + read % kPageBytes, size, marks);
      Page* written_page = target ? &access.touch(*target, written, size, true) : nullptr;
      if (target && !target->host_can_reach()) {
        written_page->set_marks(written % kPageBytes, size, marked ? marks : nullptr);
      } else if (marked) {
        report_marks_at_host(marks, size, *source, read, reported);
      }
      std::memmove(pointer_to(written), pointer_to(read), size);
    }
  });
}

void run_fill(Pitched to, u32 pattern, u32 unit, Box box) {
  Region& target = *region_for(to, box, "a fill writes");
  HostAccess access(false);
  u8 bytes[kPageBytes];
  for (u32 at = 0; at < std::min<u64>(kPageBytes, box.width); ++at)
    bytes[at] = pattern >> at % unit * 8;
  each_row(box, [&](auto start_in) {
    for (u64 done = 0, size; done < box.width; done += size) {
      const u64 written = start_in(to) + done;
      size = std::min<u64>(box.width - done, rest_of_page(written));
      access.touch(target, written, size, true).set_marks(written % kPageBytes, size, nullptr);
      std::memcpy(pointer_to(written), bytes, size);
    }
  });
}

bool is_empty(Box box) { return !box.width || !box.height || !box.depth; }

Work named_work(const char* name, std::function<void()> run) {
  return {{0, nullptr, name, {}, {}}, std::move(run)};
}

Region& allocation_at(u64 address, bool of_host) {
  Region* region = heap().near(address);
  require(region && region->address == address && region->kind != Region::kRegistered &&
          region->kind != Region::kConstant);
  if (region->freed)
    throw Fault{{Kind::kUseAfterFree, text({region->describe(), " is freed a second time"})},
                kInvalidValue};
  require((region->kind == Region::kPinned) == of_host);
  return *region;
}

// Freeing is a write to every byte: whatever uses them must have ended.
void check_free(Region& region) {
  if (region.freed || timeline().follows_everything()) return;
  HostAccess access(true);
  for (u64 index = 0; index < region.page_count(); ++index) {
    const Page& page = region.page(index);
    if (page.ready) access.touch(region, region.address + index * kPageBytes, page.size, true);
  }
}

}  // namespace

Work copy_work(Pitched to, Pitched from, Box box, int direction, bool host_waits) {
  require(direction >= kHostToHost && direction <= kInferred, kInvalidDirection);
  if (is_empty(box)) return named_work("a copy", [] {});
  const bool reads_device = direction == kDeviceToHost || direction == kDeviceToDevice;
  const bool writes_device = direction == kHostToDevice || direction == kDeviceToDevice;
  require(region_for(from, box, "a copy reads") || (from.address && !reads_device));
  require(region_for(to, box, "a copy writes") || (to.address && !writes_device));
  return named_work("a copy", [=] { run_copy(to, from, box, host_waits); });
}

Work fill_work(Pitched to, u32 pattern, u32 unit, Box box) {
  if (is_empty(box)) return named_work("a fill", [] {});
  require(region_for(to, box, "a fill writes") && (to.address | to.row) % unit == 0);
  return named_work("a fill", [=] { run_fill(to, pattern, unit, box); });
}

void copy_and_wait(Pitched to, Pitched from, Box box, int direction) {
  const auto on_device = [](Pitched place) {
    const Region* region = heap().live_at(place.address);
    return region && !region->host_can_reach();
  };
  const bool host_waits = !on_device(to) || !on_device(from);
  Stream& stream = stream_at(nullptr);
  refuse_while_capturing();
  submit(stream, copy_work(to, from, box, direction, host_waits));
  if (host_waits) synchronise(stream);
}

void copy_in_stream(Pitched to, Pitched from, Box box, int direction, Stream& stream) {
  const bool host_waits =
      !is_empty(box) && !heap().live_at(to.address) && !stream.progress.is_captured();
  submit(stream, copy_work(to, from, box, direction, host_waits));
  if (host_waits) synchronise(stream);
}

u64 allocate_memory(Region::Kind kind, u64 size) {
  refuse_while_capturing();
  return size ? heap().allocate(kind, size).address : 0;
}

// A graph's own allocation keeps its address, and lives anew in each launch.
u64 allocate_in_stream(u64 size, Stream& stream) {
  if (!size) return 0;
  Region* region = &heap().allocate(Region::kDevice, size);
  if (stream.progress.is_captured()) {
    submit(stream, named_work("an allocation", [region] { heap().revive(*region); }));
  }
  return region->address;
}

void free_memory(u64 address, bool of_host) {
  if (!address) return;
  Region& region = allocation_at(address, of_host);
  synchronise_device();
  heap().free(region);
}

void free_in_stream(u64 address, Stream& stream) {
  if (!address) return;
  Region* region = &allocation_at(address, false);
  submit(stream, named_work("a free", [region] {
           check_free(*region);
           if (!region->freed) heap().free(*region);
         }));
}

void register_host_memory(void* memory, u64 size) {
  require(memory && size && !heap().is_in_arena(address_of(memory)));
  require(!heap().overlaps(address_of(memory), size), kAlreadyRegistered);
  heap().adopt(memory, size);
}

void unregister_host_memory(void* memory) {
  Region* region = heap().live_at(address_of(memory));
  require(region && region->kind == Region::kRegistered && region->address == address_of(memory),
          kNotRegistered);
  synchronise_device();
  heap().free(*region);
}

}  // namespace kbuild::gpu
