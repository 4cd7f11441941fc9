// What follows a value through the registers: the mark of uninitialised data, and the load that it
// came from for as long as only moves have touched it.
#pragma once

#include "memory/access.h"

namespace kbuild::gpu {

Mark mark_beginning_at(Worker& worker, const Instruction& instruction);
// `use` ends the sentence "... and thread T".
Finding finding_for(Mark mark, std::string_view use);
void report_use(Warp& warp, u32 lane, const Instruction& at, Mark mark, const char* use);
// For a value that decides something.
void require_clean(Warp& warp, const Instruction& at, Slot slot, Mask lanes, const char* use);

// A register's lane holds a mark, and which of its four bytes have it.
constexpr u32 kAllBytes = 0xF;
constexpr u32 lane_mark(Mark mark, u32 bytes) { return bytes ? bytes << 16 | mark : 0; }
constexpr u32 bytes_marked(u32 lane_mark) { return lane_mark >> 16; }

inline u32 mark_in(const Warp& warp, Slot slot, u32 lane) {
  return has(warp.tags[slot].marked, lane) ? warp.marks[slot][lane] : 0;
}

inline void set_mark(Warp& warp, Slot slot, u32 lane, u32 mark) {
  const Tag tag = warp.tags[slot];
  warp.marks[slot][lane] = mark;
  warp.set_tag(slot,
               {mark ? tag.marked | bit(lane) : tag.marked & ~bit(lane), tag.unused & ~bit(lane)});
}

inline void clear_tags(Warp& warp, Slot slot, Mask lanes) {
  const Tag tag = warp.tags[slot];
  if (tag.any() & lanes) warp.set_tag(slot, {tag.marked & ~lanes, tag.unused & ~lanes});
}

// Between a register's lane and up to four bytes of memory.
inline u32 mark_from_bytes(const Mark* marks, u32 count) {
  u32 bytes = 0;
  Mark mark = kClean;
  for (u32 i = count; i-- > 0;) {
    if (marks[i]) bytes |= 1 << i, mark = marks[i];
  }
  return lane_mark(mark, bytes);
}

inline void mark_to_bytes(u32 mark, u32 count, Mark* marks) {
  for (u32 i = 0; i < count; ++i) marks[i] = has(bytes_marked(mark), i) ? Mark(mark) : kClean;
}

// For `ld` and `st`.
void mark_loaded(Warp& warp, const Instruction& instruction, const Payload& payload);
void mark_stored(const Warp& warp, const Instruction& instruction, Mask lanes, Payload& payload);
void tag_as_unused(Warp& warp, const Instruction& instruction, Mask lanes);

// Before an instruction runs, if any of its operands has a tag.
void follow_tags(Warp& warp, const Instruction& instruction, Mask lanes);

}  // namespace kbuild::gpu
