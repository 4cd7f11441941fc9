#include "operations/collectives.h"

#include <algorithm>

#include "checks/marks.h"
#include "checks/ordering.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

// An operand of all the meeting's lanes, whichever instruction each is at.
struct Gathered {
  const Lanes& value;
  Lanes merged, mark;
  Mask marked = 0;

  Gathered(const Warp& warp, const Meeting& meeting, u32 input)
      : value(meeting.count > 1 ? merged : warp.read(meeting.parties[0].instruction->in[input])) {
    if (meeting.count > 1) merged = {};
    for (const auto& [instruction, lanes] : meeting) {
      const Slot slot = instruction->in[input];
      if (meeting.count > 1) vector_unit().write(merged, warp.read(slot), lanes);
      for (const u32 lane : Each(warp.tags[slot].marked & lanes))
        mark[lane] = warp.marks[slot][lane];
      marked |= warp.tags[slot].marked & lanes;
    }
  }

  u32 mark_for_all() const { return marked ? lane_mark(mark[lowest(marked)], kAllBytes) : 0; }
};

void mark_results(Warp& warp, const Meeting& meeting, u32 mark) {
  if (!mark && !warp.marked_registers) return;
  for (const auto& [instruction, lanes] : meeting) {
    for (u32 i = 0; i < instruction->outputs; ++i) {
      clear_marks(warp, instruction->out[i], lanes);
      for (const u32 lane : Each(mark ? lanes : 0)) set_mark(warp, instruction->out[i], lane, mark);
    }
  }
}

void give_results(Warp& warp, const Meeting& meeting, const Lanes& values, Mask predicate) {
  for (const auto& [instruction, lanes] : meeting) {
    vector_unit().write(warp.registers[instruction->out[0]], values, lanes);
    if (instruction->outputs > 1) warp.set_predicate(instruction->out[1], predicate, lanes);
  }
}

Lanes broadcast(u32 value) {
  Lanes all;
  std::fill_n(all.at, kLanes, value);
  return all;
}

const Lanes& masks_of(const Warp& warp, const Instruction& instruction) {
  return warp.read(instruction.in[instruction.inputs - 1]);
}

}  // namespace

void synchronise_lanes(Warp& warp, const Meeting& meeting) {
  if (!warp.worker->checks) return;
  if (!(warp.present & ~meeting.named)) return order_warp(warp);
  Clock all;
  give_order(warp, meeting.named & warp.present, all);
  take_order(warp, meeting.lanes, all);
}

void shuffle(Warp& warp, const Meeting& meeting) {
  const Gathered data(warp, meeting, 0), step(warp, meeting, 1), bounds(warp, meeting, 2);
  Lanes sources, results;
  const Mask in_range =
      vector_unit().shuffle(Shuffle(meeting.parties[0].instruction->mode), data.value, step.value,
                            bounds.value, sources, results);
  Mask absent = 0;
  for (const u32 lane : Each(meeting.lanes == kAllLanes ? 0 : meeting.lanes)) {
    if (!has(meeting.lanes, sources[lane])) absent |= bit(lane), results[lane] = ~0u;
  }
  give_results(warp, meeting, results, in_range);
  mark_results(warp, meeting, 0);
  if (!warp.worker->checks || !(absent | data.marked | step.marked)) return;
  for (const auto& [instruction, lanes] : meeting) {
    for (const u32 lane : Each(lanes)) {
      const u32 mark = has(step.marked, lane) ? lane_mark(step.mark[lane], kAllBytes)
                       : has(absent, lane)
                           ? lane_mark(mark_beginning_at(*warp.worker, *instruction), kAllBytes)
                       : has(data.marked, sources[lane]) ? data.mark[sources[lane]]
                                                         : 0;
      if (mark) set_mark(warp, instruction->out[0], lane, mark);
    }
  }
}

void vote(Warp& warp, const Meeting& meeting) {
  Mask yes = 0, marked = 0;
  Mark mark = kClean;
  for (const auto& [instruction, lanes] : meeting) {
    const Slot slot = instruction->in[0];
    yes |= (warp.read(slot)[0] ^ (instruction->negated_arguments ? kAllLanes : 0)) & lanes;
    if (const Mask own = warp.tags[slot].marked & lanes)
      marked |= own, mark = warp.marks[slot][lowest(own)];
  }
  const auto kind = Vote(meeting.parties[0].instruction->mode);
  const Mask no = meeting.lanes & ~yes;
  if (kind == Vote::kBallot) {
    give_results(warp, meeting, broadcast(yes), 0);
    u32 bytes = 0;
    for (const u32 lane : Each(marked)) bytes |= bit(lane / 8);
    return mark_results(warp, meeting, lane_mark(mark, bytes));
  }
  const bool holds = kind == Vote::kAll ? !no : kind == Vote::kAny ? yes : !no || !yes;
  for (const auto& [instruction, lanes] : meeting)
    warp.set_predicate(instruction->out[0], holds ? kAllLanes : 0, lanes);
  const bool decided =
      (kind == Vote::kAll && no & ~marked) || (kind == Vote::kAny && yes & ~marked);
  mark_results(warp, meeting, lane_mark(mark, marked && !decided));
}

void match(Warp& warp, const Meeting& meeting) {
  const Instruction& first = *meeting.parties[0].instruction;
  const Gathered low(warp, meeting, 0), high(warp, meeting, first.inputs - 2);
  Lanes peers = {};
  for (const u32 lane : Each(meeting.lanes)) {
    for (const u32 other : Each(meeting.lanes)) {
      if (low.value[lane] == low.value[other] && high.value[lane] == high.value[other])
        peers[lane] |= bit(other);
    }
  }
  const bool all = peers[lowest(meeting.lanes)] == meeting.lanes;
  if (Match(first.mode) == Match::kAll) peers = broadcast(all ? meeting.lanes : 0);
  give_results(warp, meeting, peers, all ? kAllLanes : 0);
  mark_results(warp, meeting, std::max(low.mark_for_all(), high.mark_for_all()));
}

void reduce(Warp& warp, const Meeting& meeting) {
  const Instruction& first = *meeting.parties[0].instruction;
  const Gathered data(warp, meeting, 0);
  i64 total = extended(data.value[lowest(meeting.lanes)], first.type);
  for (const u32 lane : Each(meeting.lanes & (meeting.lanes - 1))) {
    const i64 value = extended(data.value[lane], first.type);
    switch (Reduction(first.mode)) {
      case Reduction::kAdd: total += value; break;
      case Reduction::kMin: total = std::min(total, value); break;
      case Reduction::kMax: total = std::max(total, value); break;
      case Reduction::kAnd: total &= value; break;
      case Reduction::kOr: total |= value; break;
      case Reduction::kXor: total ^= value; break;
    }
  }
  give_results(warp, meeting, broadcast(total), 0);
  mark_results(warp, meeting, data.mark_for_all());
}

bool meet_at_once(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes& masks = masks_of(warp, instruction);
  const Mask named = masks[lowest(lanes)];
  if ((named & warp.live) == lanes && !(lanes & ~vector_unit().lanes_equal(masks, named))) {
    Meeting meeting;
    meeting.parties[meeting.count++] = {&instruction, lanes};
    meeting.lanes = lanes, meeting.named = named;
    instruction.collective(warp, meeting);
    return true;
  }
  for (const u32 lane : Each(lanes)) {
    if (has(masks[lane], lane)) continue;
    throw_fault(
        warp, lane, instruction, Kind::kBarrierDivergence,
        {"is lane ", lane, ", which its own mask ", hexadecimal(masks[lane]), " leaves out"});
  }
  return false;
}

void hold_meetings(Warp& warp) {
  const auto& code = warp.worker->program.code;
  for (Mask tried = 0;;) {
    const Group* begin = warp.groups;
    const Group* end = begin + warp.group_count;
    const Group* next = std::find_if(begin, end, [&](const Group& group) {
      return group.state == Group::kMeeting && group.lanes & ~tried;
    });
    if (next == end) return;
    const Instruction& first = code[next->pc];
    Meeting meeting;
    meeting.named = masks_of(warp, first)[lowest(next->lanes & ~tried)];
    for (const Group* group = begin; group < end; ++group) {
      const Instruction& other = code[group->pc];
      if (group->state != Group::kMeeting || other.collective != first.collective ||
          other.mode != first.mode || other.inputs != first.inputs) {
        continue;
      }
      const Mask lanes =
          group->lanes & vector_unit().lanes_equal(masks_of(warp, other), meeting.named);
      if (lanes) meeting.parties[meeting.count++] = {&other, lanes};
      meeting.lanes |= lanes;
    }
    tried |= meeting.lanes;
    if (meeting.named & warp.live & ~meeting.lanes) continue;
    first.collective(warp, meeting);
    warp.remove_lanes(meeting.lanes);
    for (const auto& [instruction, lanes] : meeting)
      warp.add_group(instruction->pc + 1, lanes, Group::kReady);
  }
}

}  // namespace kbuild::gpu
