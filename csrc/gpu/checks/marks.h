// The marks of uninitialised data, as they follow a value through the registers.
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
  const Mask marked = warp.tags[slot].marked;
  warp.marks[slot][lane] = mark;
  warp.set_marked(slot, mark ? marked | bit(lane) : marked & ~bit(lane));
}

inline void clear_marks(Warp& warp, Slot slot, Mask lanes) {
  warp.set_marked(slot, warp.tags[slot].marked & ~lanes);
}

// Of `selp`, the lanes that take its first side.
inline Mask chosen_first(const Warp& warp, const Instruction& instruction) {
  return warp.read(instruction.in[instruction.inputs - 1])[0] ^
         (instruction.negated_arguments ? kAllLanes : 0);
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

// Before an instruction runs, if any of its operands has a mark.
void follow_marks(Warp& warp, const Instruction& instruction, Mask lanes);

}  // namespace kbuild::gpu
