#include "machine/deadlock.h"

#include <algorithm>
#include <utility>

namespace kbuild::gpu {
namespace {

constexpr size_t kLongestCycle = 64;

// The registers that a branch, an access or a guard between two instructions depends on. A count
// of tries that is only stored afterwards is not among them.
std::vector<Slot> deciding_registers(const Program& program, const Probe& probe) {
  std::vector<bool> decides(program.register_count, probe.calls);
  for (bool grew = !probe.calls; std::exchange(grew, false);) {
    const auto add = [&](Slot slot) {
      if (slot < decides.size() && !decides[slot]) decides[slot] = grew = true;
    };
    for (u32 pc = probe.last + 1; pc-- > probe.first;) {
      const Instruction& at = program.code[pc];
      const bool acts = at.flow != Flow::kNext || at.is(kReads | kWrites);
      if (acts ||
          std::any_of(at.out, at.out + at.outputs, [&](Slot slot) { return decides[slot]; })) {
        add(at.guard);
        std::for_each(at.in, at.in + at.inputs, add);
      }
    }
  }
  std::vector<Slot> slots;
  for (Slot slot = 0; slot < decides.size(); ++slot) {
    if (decides[slot]) slots.push_back(slot);
  }
  return slots;
}

u64 state_of(const Warp& warp, u32 target, Mask lanes) {
  u64 state = mix(target, lanes);
  for (const Slot slot : warp.probe.deciding) {
    const auto& routines = warp.worker->program.routines;
    const bool is_predicate =
        std::any_of(routines.begin(), routines.end(), [&](const Routine& routine) {
          return slot >= routine.first_predicate && slot < routine.end_slot;
        });
    if (is_predicate) state = mix(state, warp.registers[slot][0] & lanes);
    for (const u32 lane : Each(is_predicate ? 0 : lanes))
      state = mix(state, warp.registers[slot][lane]);
  }
  for (const u32 lane : Each(warp.probe.calls ? lanes : 0)) {
    for (const auto& frame : warp.stacks[lane].frames) state = mix(state, frame.call);
    for (const u32 saved : warp.stacks[lane].saved) state = mix(state, saved);
  }
  return state;
}

Mask ready_lanes(const Warp& warp) {
  Mask ready = 0;
  for (u32 i = 0; i < warp.group_count; ++i) {
    if (warp.groups[i].state == Group::kReady) ready |= warp.groups[i].lanes;
  }
  return ready;
}

// The best place to show of all that the threads are doing.
struct Waiter {
  enum Doing { kNothing, kLooping, kAtBarrier, kMeeting, kLoading, kPolling };

  Doing doing = kNothing;
  const Warp* warp = nullptr;
  u32 lane = 0, pc = 0;

  void consider(const Block& block) {
    for (const u32 index : Each(block.live_warps)) {
      const Warp& other = block.warps[index];
      for (u32 i = 0; i < other.group_count; ++i) {
        const Waiter found = of(other, other.groups[i]);
        if (found.doing > doing) *this = found;
      }
    }
  }

  static Waiter of(const Warp& warp, const Group& group) {
    const u32 lane = lowest(group.lanes);
    if (group.state != Group::kReady) {
      return {group.state == Group::kAtBarrier ? kAtBarrier : kMeeting, &warp, lane, group.pc};
    }
    const Probe& probe = warp.probe;
    const Instruction* poll = warp.last_poll;
    if (poll && (probe.calls || (poll->pc >= probe.first && poll->pc <= probe.last))) {
      return {kPolling, &warp, lane, poll->pc};
    }
    for (u32 pc = probe.first; pc <= probe.last && has(probe.cycling, lane); ++pc) {
      if (warp.worker->program.code[pc].is(kReads)) return {kLoading, &warp, lane, pc};
    }
    return {kLooping, &warp, lane, group.pc};
  }

  [[noreturn]] void blame(Kind kind, std::string_view why) const {
    const char* verbs[] = {"",      "loops", "waits at a barrier", "waits for other lanes",
                           "polls", "polls"};
    throw_fault(*warp, lane, warp->worker->program.code[pc], kind, {verbs[doing], why});
  }
};

Waiter waiter_among(const Blocks& blocks) {
  Waiter waiter;
  for (const auto& block : blocks) waiter.consider(*block);
  return waiter;
}

}  // namespace

void start_probe(Worker& worker, const Blocks& blocks) {
  worker.probing = true;
  for (const auto& block : blocks) {
    for (Warp& warp : block->warps) warp.probe = {};
  }
}

void probe_loop(Warp& warp, const Instruction& branch, u32 target, Mask lanes) {
  Probe& probe = warp.probe;
  const Program& program = warp.worker->program;
  const bool now_calls = probe.calls && probe.deciding.size() < program.register_count;
  if (target < probe.first || branch.pc > probe.last || now_calls) {
    probe.first = std::min(probe.first, target), probe.last = std::max(probe.last, branch.pc);
    probe.deciding = deciding_registers(program, probe);
    probe.states.clear();
    probe.cycling = 0;
  }
  if (!(lanes & ~probe.cycling)) return;
  const u64 state = state_of(warp, target, lanes);
  if (std::count(probe.states.begin(), probe.states.end(), state)) {
    probe.cycling |= lanes;
  } else {
    probe.states.push_back(state);
    if (probe.states.size() > kLongestCycle) warp.worker->probing = false;
  }
}

bool all_go_in_circles(const Blocks& blocks) {
  for (const auto& block : blocks) {
    for (const Warp& warp : block->warps) {
      if ((warp.probe.ran | ready_lanes(warp)) & warp.live & ~warp.probe.cycling) return false;
    }
  }
  return true;
}

void throw_deadlock(const Blocks& blocks) {
  waiter_among(blocks).blame(
      Kind::kDeadlock, " for ever: every thread waits, no memory changes, and no block can start");
}

void throw_deadlock(const Block& block) {
  Waiter waiter;
  waiter.consider(block);
  waiter.blame(Kind::kDeadlock, " for ever: every thread of its block waits");
}

void throw_limit(const Blocks& blocks, u64 limit) {
  const Waiter waiter = waiter_among(blocks);
  waiter.blame(waiter.doing == Waiter::kPolling ? Kind::kDeadlock : Kind::kInstructionLimit,
               text({", and no block has ended in ", limit,
                     " warp instructions, the limit that --limit sets"}));
}

}  // namespace kbuild::gpu
