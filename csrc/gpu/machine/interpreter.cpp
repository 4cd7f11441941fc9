// Of a warp's groups the one furthest behind runs, so that they come together again.
#include "machine/interpreter.h"

#include <utility>

#include "checks/dropped.h"
#include "checks/marks.h"
#include "machine/deadlock.h"
#include "operations/barriers.h"
#include "operations/calls.h"
#include "operations/collectives.h"

namespace kbuild::gpu {
namespace {

constexpr u64 kShare = 1 << 14;  // instructions, after which a loop makes way for other lanes
constexpr u32 kNowhere = ~0u;

// Takes out the ready lanes that are furthest behind, and says where the next such are.
Group take_next(Warp& warp, u32& others) {
  Group next{kNowhere, 0, Group::kReady};
  others = kNowhere;
  if (warp.group_count == 1 && warp.groups[0].state == Group::kReady) {
    warp.group_count = 0;
    return warp.groups[0];
  }
  for (u32 i = 0; i < warp.group_count; ++i) {
    const Group& group = warp.groups[i];
    if (group.state != Group::kReady) continue;
    if (group.pc < next.pc) {
      others = next.pc, next = group;
    } else if (group.pc == next.pc) {
      next.lanes |= group.lanes;
    } else {
      others = std::min(others, group.pc);
    }
  }
  warp.remove_lanes(next.lanes);
  return next;
}

// At each turn of a loop. True if the lanes should make way.
[[gnu::noinline]] bool should_park(Warp& warp, const Instruction& branch, u32 target, Mask lanes,
                                   bool share_is_spent) {
  if (warp.worker->probing) probe_loop(warp, branch, target, lanes);
  if (!warp.polls) return share_is_spent;
  const u64 polls = std::exchange(warp.polls, 0);
  const bool in_vain = polls == std::exchange(warp.earlier_polls, polls);
  if (std::exchange(warp.polls_global, false) && in_vain) warp.block->waits_for_others = true;
  return in_vain || share_is_spent;
}

// A block that has just passed a grid's barrier must not reach the next before the others have
// looked at the first. They would see both, and so come after all that it did in between.
bool should_make_way(Warp& warp, Mask lanes) {
  Block& block = *warp.block;
  const bool makes_way =
      warp.worker->has_several_blocks && block.read_from_others && lanes & ~warp.made_way;
  warp.made_way = makes_way ? warp.made_way | lanes : warp.made_way & ~lanes;
  block.makes_way |= makes_way;
  return makes_way;
}

void jump(Warp& warp, const Instruction& branch, u32 target, Mask lanes, bool share_is_spent) {
  const bool parks =
      target <= branch.pc && should_park(warp, branch, target, lanes, share_is_spent);
  warp.add_group(target, lanes, parks ? Group::kParked : Group::kReady);
}

void jump_by_index(Warp& warp, const Instruction& branch, Mask lanes, bool share_is_spent) {
  const auto& targets = branch.details<std::vector<u32>>();
  for (const u32 lane : Each(lanes)) {
    const u32 index = warp.read(branch.in[0])[lane];
    if (index >= targets.size()) {
      throw_fault(warp, lane, branch, Kind::kOutOfBounds,
                  {"takes branch ", index, " of ", targets.size()});
    }
    jump(warp, branch, targets[index], bit(lane), share_is_spent);
  }
}

// With a seed, the lanes that are behind sometimes let the others go first.
Group::State state_after_split(Worker& worker) {
  return worker.random && worker.draw(2) ? Group::kParked : Group::kReady;
}

// Whatever may split the group or make it wait. `lanes` are those whose guard holds.
[[gnu::noinline]] void steer(Warp& warp, const Instruction& instruction, Mask active, Mask lanes,
                             bool share_is_spent) {
  const u32 pc = instruction.pc;
  const bool splits = instruction.flow == Flow::kBranch && instruction.offset > pc;
  warp.add_group(pc + 1, active & ~lanes, splits ? state_after_split(*warp.worker) : Group::kReady);
  switch (instruction.flow) {
    case Flow::kBranch: return jump(warp, instruction, instruction.offset, lanes, share_is_spent);
    case Flow::kIndexedBranch: return jump_by_index(warp, instruction, lanes, share_is_spent);
    case Flow::kCall: return call(warp, instruction, lanes);
    case Flow::kReturn: return return_from_call(warp, lanes);
    case Flow::kSyncThreads:
    case Flow::kBarrier: return warp.add_group(pc, lanes, Group::kAtBarrier);
    case Flow::kConverge: return warp.add_group(pc, lanes, Group::kConverging);
    case Flow::kMeet: warp.add_group(pc, lanes, Group::kMeeting); break;
    default: warp.live &= ~lanes; warp.worker->probing = false;
  }
  if (warp.group_count) hold_meetings(warp);
}

// The lanes that have this tag in any of the instruction's slots.
template <Mask Tag::* kTag>
inline Mask tagged_lanes(const Warp& warp, const Instruction& instruction) {
  const Tag* tags = warp.tags.data();
  const Slot* slots = instruction.out;
  Mask lanes = 0;
  do {
#pragma GCC unroll 4
    for (u32 i = 0; i < kSlotsAtOnce; ++i) lanes |= tags[*slots++].*kTag;
  } while (slots < instruction.in + instruction.inputs);
  return lanes;
}

inline void follow_tags(Warp& warp, const Instruction& instruction, Mask active, Mask lanes) {
  if (instruction.is(kMayHoldLoad) && tagged_lanes<&Tag::unused>(warp, instruction) & lanes)
    follow_loads(warp, instruction, lanes);
  if (!warp.marked_registers) return;
  if (instruction.guard != kNoSlot && warp.tags[instruction.guard].marked & active)
    require_clean(warp, instruction, instruction.guard, active, "branches on it");
  if (tagged_lanes<&Tag::marked>(warp, instruction) & lanes) follow_marks(warp, instruction, lanes);
}

// Apart, so that all it needs stays in the processor's registers.
[[gnu::noinline]] const Instruction* run_straight(Warp& warp, const Instruction* at, Mask lanes) {
  for (const Instruction* const end = at + at->straight; at < end; ++at) at->run(warp, *at, lanes);
  return at;
}

// False if the whole warp has stopped at `__syncthreads`.
bool run_group(Warp& warp, Group group, u32 others, u64& executed) {
  const Instruction* const code = warp.code;
  const Instruction* const meeting_point = others == kNowhere ? nullptr : code + others;
  const Instruction* at = code + group.pc;
  const Mask active = group.lanes;
  while (at != meeting_point) {
    if (at->straight && !warp.marked_registers) {
      executed += at->straight_weight;
      at = run_straight(warp, at, active);
      continue;
    }
    const Instruction& instruction = *at++;
    executed += instruction.weight;
    Mask lanes = active;
    if (instruction.guard != kNoSlot)
      lanes &= warp.read(instruction.guard)[0] ^ instruction.guard_flip;
    follow_tags(warp, instruction, active, lanes);
    if (!lanes) continue;
    if (instruction.flow == Flow::kNext ||
        (instruction.flow == Flow::kConverge && lanes == warp.live)) {
      instruction.run(warp, instruction, lanes);
    } else if (instruction.flow == Flow::kSyncThreads && lanes == warp.live) {
      sync_threads(warp, instruction.pc);
      return false;
    } else if (instruction.flow == Flow::kPublish) {
      if (should_make_way(warp, lanes)) {
        executed -= instruction.weight;
        warp.add_group(instruction.pc, active, Group::kParked);
        return true;
      }
      instruction.run(warp, instruction, lanes);
    } else if (instruction.flow == Flow::kBranch && lanes == active) {
      const u32 target = instruction.offset;
      if (target <= instruction.pc &&
          should_park(warp, instruction, target, lanes, executed > kShare)) {
        warp.add_group(target, lanes, Group::kParked);
        return true;
      }
      at = code + target;
      if (target > others) break;
    } else if (instruction.flow != Flow::kMeet || !meet_at_once(warp, instruction, lanes)) {
      steer(warp, instruction, active, lanes, executed > kShare);
      return true;
    }
  }
  warp.add_group(at - code, active, Group::kReady);
  return true;
}

// No lane is ready. True if some have become so, and should run now.
[[gnu::noinline]] bool resolve_waits(Warp& warp) {
  Block& block = *warp.block;
  u32 states = 0;
  for (u32 i = 0; i < warp.group_count; ++i) {
    Group& group = warp.groups[i];
    states |= bit(group.state);
    if (group.state == Group::kParked) group.state = Group::kReady;
  }
  if (has(states, Group::kParked)) return false;
  if (states == bit(Group::kAtBarrier)) {
    arrive_at_barrier(warp);
    return false;
  }
  const Program& program = warp.worker->program;
  if (states == bit(Group::kConverging) && warp.group_count == 1) {
    const Instruction& instruction = program.code[warp.groups[0].pc];
    instruction.run(warp, instruction, warp.live);
    warp.groups[0] = {instruction.pc + 1, warp.live, Group::kReady};
    return true;
  }
  if (states && !has(states, Group::kMeeting)) {
    const Group &one = warp.groups[0], &other = warp.groups[1];
    throw_fault(warp, lowest(one.lanes), program.code[one.pc], Kind::kBarrierDivergence,
                {"waits for its whole warp, while ", describe_thread(warp, lowest(other.lanes)),
                 " does so at ", program.where(other.pc)});
  }
  block.runnable_warps &= ~bit(warp.index);
  if (!states) {
    block.live_warps &= ~bit(warp.index);
    release_barriers(block);
  }
  return false;
}

}  // namespace

void run_warp(Warp& warp) {
  struct Count {
    u64& total;
    u64 executed = 0;

    ~Count() { total += executed; }
  } count{warp.worker->instructions};
  do {
    u32 others;
    for (Group group; (group = take_next(warp, others)).lanes;) {
      warp.probe.ran |= group.lanes;
      if (!run_group(warp, group, others, count.executed)) return;
    }
  } while (resolve_waits(warp));
}

}  // namespace kbuild::gpu
