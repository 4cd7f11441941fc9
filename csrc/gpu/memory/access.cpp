#include "memory/access.h"

#include <algorithm>

#include "checks/marks.h"
#include "checks/races.h"
#include "machine/crew.h"
#include "memory/heap.h"

namespace kbuild::gpu {
namespace {

const char* verb_for(bool writes) { return writes ? "writes " : "reads "; }

// Which variable a shared or local address is in or next to, counted from 0.
u32 nearest_variable(u32 address, u32 stretch_bits, size_t count) {
  const u32 stretch = address >> stretch_bits;
  const bool just_before_next = (address + (1 << 12)) >> stretch_bits > stretch && stretch < count;
  return just_before_next ? stretch : stretch - 1;
}

std::string name_of_local(const ThreadStack& stack, u32 variable) {
  auto frame = stack.frames.rbegin();
  while (frame->first_variable > variable) ++frame;
  const auto& locals = frame->routine->locals;
  const u32 index = variable - frame->first_variable;
  return index < locals.size() ? locals[index].name : "what alloca gave";
}

u32 locate_local(Warp& warp, const Instruction& instruction, u32 lane, u32 address, u32 size,
                 bool writes) {
  const size_t count = warp.stacks.empty() ? 0 : warp.stacks[lane].variables.size();
  const u32 variable = nearest_variable(address, kLocalStretchBits, count);
  if (variable >= count) {
    throw_fault(warp, lane, instruction, Kind::kOutOfBounds,
                {verb_for(writes), size, " bytes at local address ", hexadecimal(address),
                 ", in no frame"});
  }
  const Extent extent = warp.stacks[lane].variables[variable];
  const i32 offset = address - ((variable + 1) << kLocalStretchBits);
  const bool inside = offset >= 0 && offset + size <= extent.size;
  if (!inside || offset % size) {
    throw_fault(warp, lane, instruction, inside ? Kind::kMisaligned : Kind::kOutOfBounds,
                {verb_for(writes), size, " bytes at byte ", offset, " of ",
                 name_of_local(warp.stacks[lane], variable), " (", extent.size, " bytes)"});
  }
  return extent.offset + offset;
}

}  // namespace

Region& find_region(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 size,
                    bool writes) {
  Region* region = nullptr;
  const u32 window = address >> 32;
  if (window == kSharedWindow) {
    const auto& variables = warp.block->shared;
    address = u32(address);
    const u32 variable = nearest_variable(address, kSharedStretchBits, variables.size());
    if (variable < variables.size()) region = variables[variable].get();
  } else {
    region = window == kParameterWindow ? &warp.worker->parameters : heap().near(address);
  }
  if (!region || region->freed || !region->holds(address, size)) {
    const Finding bad = explain_bad_range(region, address, size);
    throw_fault(warp, lane, instruction, bad.kind, {verb_for(writes), bad.message});
  }
  if (address % size) {
    throw_fault(warp, lane, instruction, Kind::kMisaligned,
                {verb_for(writes), size, " bytes at ", region->describe_byte(address),
                 ", which is no multiple of ", size});
  }
  if (writes && region->is_read_only()) {
    throw_fault(warp, lane, instruction, Kind::kOutOfBounds,
                {"writes ", region->describe_byte(address), ", which kernels can only read"});
  }
  if (window != kSharedWindow) warp.worker->recent_regions[instruction.pc % 64] = region;
  return *region;
}

bool load_marks(Warp& warp, const Instruction& instruction, const Mark* from, u32 size, Mark* to) {
  if (std::all_of(from, from + size, [](Mark mark) { return mark == kClean; })) return false;
  const bool begins_here = std::count(from, from + size, kNeverWritten);
  std::replace_copy(from, from + size, to, kNeverWritten,
                    begins_here ? mark_beginning_at(*warp.worker, instruction) : kClean);
  return true;
}

void store_marks(Warp& warp, const Instruction& instruction, u32 lane, const Spot& spot, u32 size,
                 const Mark* marks) {
  if (!spot.region->host_can_reach()) return spot.page().set_marks(spot.offset, size, marks);
  if (marks) {
    report_use(warp, lane, instruction, *std::max_element(marks, marks + size),
               "stores it where the host can read it");
  }
}

bool load_lane(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 size,
               u8* bytes, Mark* marks) {
  const bool checks = warp.worker->checks;
  if (address >> 32 == kLocalWindow) {
    const u32 at = locate_local(warp, instruction, lane, address, size, false);
    const ThreadStack& stack = warp.stacks[lane];
    std::memcpy(bytes, &stack.bytes[at], size);
    return checks && load_marks(warp, instruction, &stack.marks[at], size, marks);
  }
  const Spot spot = locate(warp, instruction, lane, address, size, false);
  const OpenPage open(*warp.worker, *spot.region, spot.index, false);
  const Page& page = spot.page();
  std::memcpy(bytes, spot.bytes() + spot.offset, size);
  if (!checks || spot.region->kind == Region::kParameters) return false;
  check_read(warp, instruction, lane, spot, size);
  return page.unclean && load_marks(warp, instruction, page.marks + spot.offset, size, marks);
}

void store_lane(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 size,
                const u8* bytes, const Mark* marks) {
  Worker& worker = *warp.worker;
  const auto put = [&](u8* to) {
    if (worker.probing && std::memcmp(to, bytes, size)) worker.probing = false;
    std::memcpy(to, bytes, size);
  };
  if (address >> 32 == kLocalWindow) {
    const u32 at = locate_local(warp, instruction, lane, address, size, true);
    ThreadStack& stack = warp.stacks[lane];
    marks ? std::copy_n(marks, size, &stack.marks[at])
          : std::fill_n(&stack.marks[at], size, kClean);
    return put(&stack.bytes[at]);
  }
  const Spot spot = locate(warp, instruction, lane, address, size, true);
  const OpenPage open(worker, *spot.region, spot.index, true);
  if (worker.checks) {
    check_write(warp, instruction, lane, spot, size, bytes);
    store_marks(warp, instruction, lane, spot, size, marks);
  }
  put(spot.bytes() + spot.offset);
}

}  // namespace kbuild::gpu
