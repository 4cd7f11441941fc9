#include "checks/dropped.h"

#include <algorithm>

#include "checks/marks.h"
#include "checks/races.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

inline void forget_load(Warp& warp, Slot slot, Mask lanes) { warp.tags[slot].unused &= ~lanes; }

[[gnu::noinline]] void hold_several_loads(Warp& warp, Slot slot, Tick load, Mask lanes) {
  if (warp.load[slot]) std::fill_n(warp.loads[slot].at, kLanes, warp.load[slot]);
  warp.load[slot] = 0;
  for (const u32 lane : Each(lanes)) warp.loads[slot][lane] = load;
}

inline void hold_load(Warp& warp, Slot slot, Tick load, Mask lanes) {
  const Mask unused = warp.tags[slot].unused;
  if (unused & ~lanes && warp.load[slot] != load) {
    hold_several_loads(warp, slot, load, lanes);
  } else {
    warp.load[slot] = load;
  }
  warp.tags[slot].unused = unused | lanes;
}

// Calls `visit(load, its lanes)`.
template <typename Visit>
inline void each_load(const Warp& warp, Slot slot, Mask lanes, Visit visit) {
  for (Mask left = warp.tags[slot].unused & lanes, same; left; left &= ~same) {
    const Tick only = warp.load[slot], load = only ? only : warp.loads[slot][lowest(left)];
    visit(load, same = only ? left : left & vector_unit().lanes_equal(warp.loads[slot], load));
  }
}

// Once a lane has used any of a load's registers, the others need not be followed.
inline void pass_load(Warp& warp, Slot to, Tick load, Mask lanes) {
  if (const Mask open = lanes & ~timeline().users(load)) hold_load(warp, to, load, open);
}

inline void use_loads(Warp& warp, Slot slot, Mask lanes) {
  each_load(warp, slot, lanes, [&](Tick load, Mask users) {
    confirm_load(*warp.worker, load, users);
    forget_load(warp, slot, users);
  });
}

inline void move_loads(Warp& warp, Slot to, Slot from, Mask lanes) {
  if (to == from) return;
  forget_load(warp, to, lanes);
  each_load(warp, from, lanes, [&](Tick load, Mask same) { pass_load(warp, to, load, same); });
}

// A lane remembers one load, so of several that are joined the others count as used.
void join_loads(Warp& warp, Slot to, Slot from, Mask lanes) {
  each_load(warp, from, lanes, [&](Tick load, Mask same) {
    each_load(warp, to, same, [&](Tick held, Mask both) {
      if (held != load) use_loads(warp, from, both);
    });
    pass_load(warp, to, load, same & ~warp.tags[to].unused);
  });
}

}  // namespace

void tag_as_unused(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (u32 i = 0; i < instruction.outputs; ++i)
    hold_load(warp, instruction.out[i], warp.block->now, lanes);
}

void follow_loads(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Slot *in = instruction.in, *out = instruction.out;
  const u32 inputs = instruction.inputs, outputs = instruction.outputs;
  if (instruction.spread == Spread::kCopy) {
    for (u32 i = 0; i < outputs; ++i) move_loads(warp, out[i], in[i], lanes);
  } else if (instruction.spread == Spread::kSelect) {
    const Mask first = chosen_first(warp, instruction);
    for (u32 i = 0; i < outputs; ++i) {
      move_loads(warp, out[i], in[i], lanes & first);
      move_loads(warp, out[i], in[outputs + i], lanes & ~first);
    }
  } else if (instruction.spread == Spread::kRepack) {
    // The first output may be one of the inputs, and then keeps what it has.
    if (!std::count(in, in + inputs, out[0])) forget_load(warp, out[0], lanes);
    for (u32 i = 0; i < inputs; ++i) join_loads(warp, out[0], in[i], lanes);
    for (u32 i = 1; i < outputs; ++i) move_loads(warp, out[i], out[0], lanes);
  } else {
    for (u32 i = 0; i < inputs; ++i) use_loads(warp, in[i], lanes);
    for (u32 i = 0; i < outputs; ++i) forget_load(warp, out[i], lanes);
  }
}

}  // namespace kbuild::gpu
